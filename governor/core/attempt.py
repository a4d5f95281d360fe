"""One admitted provider call, from its stored decision to its stored charge."""

from collections.abc import Collection, Mapping
from enum import Enum, auto
from time import perf_counter
from types import TracebackType
from typing import Any, Self

import anyio
from attrs import evolve

from ..actors.runtime.replies import Future
from ..protocol.codec import affinity_key
from ..protocol.config.routes import split_route
from ..protocol.decision import Decision
from ..protocol.errors import INHERITED, Code, GovernorError
from ..protocol.messages import Grant, Outcome, Settle
from ..protocol.quota.prices import MAX_NANOS
from ..protocol.records import NOT_DISPATCHED, AttemptState, Bill, Cause, Charge, Failure
from ..protocol.request import AttemptRequest, Findings, Retry
from ..protocol.values import Usage, check_count, text_size
from ..providers.errors import ErrorReport
from ..providers.failures import understand
from ..providers.quirks import CHAT_LIMIT_KEYS
from .fitting import Fitter, Lessons
from .metering import Meter
from .recovery import Setback, recover
from .runtime import Runtime
from .timeouts import TimeLimits, time_limits

_FINISH_KINDS = {"stop", "length", "tool_calls", "content_filter"}


class Phase(Enum):
    OFFERED = auto()
    RUNNING = auto()
    ENDED = auto()


class Attempt:
    """Make the call inside `async with attempt`. Leaving the block settles it durably."""

    def __init__(
        self, runtime: Runtime, asked: AttemptRequest, grant: Grant, lessons: Lessons
    ) -> None:
        self.decision: Decision = grant.decision
        """Why it got its route."""
        self.own_timeout = False
        """Set this if the call has a time-out that its caller chose. The breaker ignores those."""
        self.client_retries = 0
        """Set this to the retries that you switched off in the route's client. The governor makes
        them, once no other route may be tried."""
        self.fruitless = False
        """It ended with no answer, and none begun."""
        self._runtime, self._asked, self._grant, self._lessons = runtime, asked, grant, lessons
        self._next: Retry | None = None  # what follows, once it has ended
        self._meter = Meter()
        self._fitter: Fitter | None = None
        self._phase = Phase.OFFERED
        self._started = self._first_output = 0.0
        self._finish_kind: str | None = None
        self._affinity_keys: tuple[str, ...] = ()
        runtime.began(self)

    @property
    def request_id(self) -> str:
        """The id that all of the request's attempts share."""
        return self.decision.request_id

    @property
    def index(self) -> int:
        """0 for a request's first attempt, 1 for its first fallback, and so on."""
        return self.decision.fallback_index

    @property
    def route(self) -> str:
        """`provider:model`."""
        return self.decision.route_id or ""

    @property
    def provider(self) -> str:
        """The provider to call."""
        return split_route(self.route)[0]

    @property
    def model(self) -> str:
        """The model's id, as the provider knows it."""
        return split_route(self.route)[1]

    @property
    def max_output_tokens(self) -> int | None:
        """The request's limit, lowered to the model's own."""
        return self.decision.max_output_tokens

    @property
    def finalize(self) -> bool:
        """Whether to ask for a last answer, without tools."""
        return self.decision.finalize

    @property
    def follows_tool_result(self) -> bool:
        """Whether its prompt answers a tool call."""
        return self._asked.prompt.tool_result

    @property
    def time_limits(self) -> TimeLimits:
        """How long the provider may be silent. Past that, raise `ProviderError(code="timeout")`."""
        adapted = self._asked.retry.adapted if self._asked.retry else 0
        return time_limits(self.decision, self._grant.policy, tries=self.index + 1 - adapted)

    @property
    def policy_time_limits(self) -> TimeLimits:
        """As `time_limits`, without the defaults."""
        return time_limits(self.decision, self._grant.policy, tries=None)

    @property
    def ended(self) -> bool:
        """Whether it has been settled."""
        return self._phase is Phase.ENDED

    def fit(
        self,
        parameters: Mapping[str, Any],
        *,
        limit_keys: tuple[str, ...] = CHAT_LIMIT_KEYS,
        host: str | None = None,
        ours: Collection[str] = (),
    ) -> dict[str, Any]:
        """A request's parameters as this route will take them, with its output limit.

        `limit_keys` are those under which the API takes that limit, and `host` is the server's
        name. `ours` are the keys that are not the caller's own. If the server then rejects a
        parameter that can be changed, the next attempt is on the same route.
        """
        self._fitter = Fitter(
            self.decision,
            self._grant.policy,
            lasting=self._runtime.lessons,
            of_request=self._lessons,
        )
        return self._fitter.fit(parameters, limit_keys=limit_keys, host=host, ours=ours)

    def tie(self, *tokens: str | None) -> None:
        """Name what only this provider can read back, such as a response id or a signature."""
        keys = {affinity_key(token) for token in tokens if token and isinstance(token, str)}
        self._affinity_keys = tuple({*self._affinity_keys, *keys})
        for key in keys:
            self._runtime.note_affinity(key, self.route)

    def output(self, text: str) -> None:
        """Output has reached the caller. Only its length is kept."""
        if text:
            if not self._first_output:
                self._first_output = perf_counter()
            self._meter.output_size += len(text) if text.isascii() else text_size(text)

    def output_so_far(self, size: int) -> None:
        """As `output`, for a caller that keeps its own count of UTF-8 bytes."""
        check_count("output_bytes", size)
        if size > self._meter.output_size:
            self._first_output = self._first_output or perf_counter()
            self._meter.output_size = size

    def report(self, usage: Usage | None, *, finish: str | None = None) -> None:
        """The provider's counts so far, or None if it ended with nothing more to report.

        `finish` is why it stopped: `stop`, `length`, `tool_calls` or `content_filter`.
        """
        if self._phase is not Phase.RUNNING and not self._runtime.system.is_closing:
            raise RuntimeError(
                "report usage inside the `with attempt` block, or it cannot be billed"
            )
        if usage is not None:
            if not isinstance(usage, Usage):
                raise TypeError(f"report() takes a Usage or None, not {type(usage).__name__}")
            if self.decision.cost(usage.counts) > MAX_NANOS:
                raise ValueError(f"{usage.total_tokens} tokens cost more than the ledger can hold")
        if finish is not None:
            self._finish_kind = finish if finish in _FINISH_KINDS else "other"
        self._meter.report(usage)

    def report_earlier(self, usage: Usage) -> None:
        """As `report`, for counts that some of the output came after."""
        self._meter.report(usage, is_stale=True)

    async def __aenter__(self) -> Self:
        if self._phase is not Phase.OFFERED:
            if self._runtime.system.is_closing:
                why = "the governor closed before this attempt began"
                raise GovernorError(Code.GOVERNOR_UNAVAILABLE, why, request_id=self.request_id)
            raise RuntimeError("enter an attempt once, inside the loop that gave it")
        self._phase = Phase.RUNNING
        self._started = perf_counter()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        if self._phase is not Phase.RUNNING:
            return False  # it was abandoned, or the governor closed, and was settled then
        if self._runtime.system.is_inherited:
            raise INHERITED.error(self.request_id)  # the parent process settles it
        failure = report = None
        if isinstance(error, Exception):
            now = self._runtime.clock.now() / 1000
            failure, report = understand(error, now, own_timeout=self.own_timeout) or (None, None)
            if failure and isinstance(error, ConnectionError) and self._meter.output_size:
                # It may as well be the caller's own socket, on which that output was passed on.
                failure = evolve(failure, own_deadline=True)
        elif error is None and not self._meter.answered:
            self._runtime.warn_once("attempt.report() was never called, so usage had to be guessed")
        stored = self._settle(self._bill(error, failure), failure)
        try:
            await stored.wait()
        except BaseException:
            # The charge is on its way whatever happens here; this waits until it is on disk.
            # Raising the shield only now keeps its cost off the usual path.
            with anyio.CancelScope(shield=True):
                await stored.wait()
            raise
        if failure is not None and report is not None:
            self._next = self._recover(failure, report)
        return self._next is not None

    def abandon(self, *, sent: bool = True) -> None:
        """Settle an attempt whose caller will not. `sent=False`: its call was never made."""
        if self._runtime.system.is_inherited:
            return
        unsent = not (sent or self._meter.answered)
        if self._phase is Phase.OFFERED or (self._phase is Phase.RUNNING and unsent):
            self._settle(NOT_DISPATCHED, None)
        elif self._phase is Phase.RUNNING:
            self._settle(self._bill(GeneratorExit(), None), None)

    def _recover(self, failure: Failure, report: ErrorReport) -> Retry | None:
        system, fitter = self._runtime.system, self._fitter
        findings = Findings(self._grant.session, self.decision.classification)
        model = system.tables.look()[0].models.get(self.route)
        setback = Setback(
            decision=self.decision,
            policy=self._grant.policy,
            failure=failure,
            earlier=self._asked.retry,
            had_output=self._meter.output_size > 0,
            client_retries=self.client_retries,
            can_adapt=failure.cause is Cause.UNSUITED
            and fitter is not None
            and fitter.learn(report),
            context_window=model.context_window if model else None,
        )
        return recover(
            setback,
            lambda retry: system.tables.has_route(evolve(self._asked, retry=retry), findings),
        )

    def _bill(self, error: BaseException | None, failure: Failure | None) -> Bill:
        meter, decision = self._meter, self.decision
        # A provider that fails has said all that it will. A caller that leaves cuts it short.
        is_cancelled = error is not None and not isinstance(error, Exception)
        cut_off = is_cancelled or (failure is not None and failure.own_deadline and failure.sent)
        if error is not None and failure is None and meter.output_size:
            cut_off = True  # by an error of the caller's own
        usage = meter.charged(
            decision.context_tokens,
            cut_off=cut_off,
            failed=error is not None,
            is_free=self._grant.policy.rules.credits.missing_usage == "free",
        )
        state: AttemptState = "failed" if isinstance(error, Exception) else "completed"
        left_early = error is None and meter.output_size and not meter.ended
        if is_cancelled or (left_early and not meter.is_final(cut_off=False)):
            state = "cancelled"
        status, started = failure.status if failure else None, self._started
        return Bill(
            state=state,
            usage=usage,
            credit_nanos=min(decision.cost(usage.counts), MAX_NANOS),
            usage_missing=meter.usage is None,
            reached_provider=meter.answered or status is not None,
            finish_kind=self._finish_kind,
            error_code=failure.code if failure else None,
            http_status=status,
            latency_ms=round((perf_counter() - started) * 1000),
            first_output_ms=round((self._first_output - started) * 1000)
            if self._first_output
            else None,
            baseline_nanos=min(decision.baseline_cost(usage.counts), MAX_NANOS),
            adaptations=self._fitter.changes if self._fitter else (),
        )

    def _settle(self, bill: Bill, failure: Failure | None) -> Future[None]:
        system, decision = self._runtime.system, self.decision
        self._phase = Phase.ENDED
        self.fruitless = bill.state != "completed" and not self._meter.output_size
        stored: Future[None] = Future(system.replies)
        charge = Charge(decision.request_id, decision.fallback_index, bill, self._affinity_keys)
        system.writer.send(Settle(stored, charge, decision))
        # The breaker reads this before any later request, since both pass through its mailbox.
        system.breaker.send(Outcome(decision, bill.state == "completed", failure))
        self._runtime.ended(self)
        return stored
