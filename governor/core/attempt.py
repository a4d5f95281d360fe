"""One admitted provider call, from its stored decision to its stored charge."""

from enum import Enum, auto
from time import perf_counter
from types import TracebackType
from typing import Self

import anyio

from ..actors.runtime.replies import Future
from ..protocol.codec import affinity_key
from ..protocol.config.routes import split_route
from ..protocol.decision import Decision
from ..protocol.errors import INHERITED, Code, GovernorError
from ..protocol.messages import Grant, Outcome, Settle
from ..protocol.quota.prices import MAX_NANOS
from ..protocol.records import NOT_DISPATCHED, AttemptState, Bill, Charge, Failure
from ..protocol.request import Retry
from ..protocol.values import Usage, check_count, text_size
from ..providers.failures import understand
from .metering import NO_USAGE, Meter
from .recovery import recover
from .runtime import Runtime

_FINISH_KINDS = {"stop", "length", "tool_calls", "content_filter"}


class Phase(Enum):
    OFFERED = auto()
    RUNNING = auto()
    ENDED = auto()


class Attempt:
    """Make the call inside `async with attempt`. Leaving the block settles it durably."""

    __slots__ = (
        "_affinity_keys",
        "_finish_kind",
        "_first_output",
        "_meter",
        "_nanos",
        "_phase",
        "_policy",
        "_retry",
        "_runtime",
        "_started",
        "decision",
        "fruitless",
        "own_timeout",
    )

    def __init__(self, runtime: Runtime, grant: Grant, retry: Retry | None) -> None:
        self.decision: Decision = grant.decision
        """Why it got its route."""
        self.own_timeout = False
        """Set this if the call has a time-out that its caller chose. The breaker ignores those."""
        self.fruitless = False
        """It ended with no answer, and none begun."""
        self._runtime = runtime
        self._policy = grant.policy
        self._retry = retry  # what led here; once the attempt has ended, what follows
        self._meter = Meter()
        self._nanos = 0  # of the last report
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
        return bool(self.decision.finalize)

    @property
    def ended(self) -> bool:
        """Whether it has been settled."""
        return self._phase is Phase.ENDED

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
            if (nanos := self.decision.cost(usage.counts)) > MAX_NANOS:
                raise ValueError(f"{usage.total_tokens} tokens cost more than the ledger can hold")
            self._nanos = nanos
        if finish is not None:
            self._finish_kind = finish if finish in _FINISH_KINDS else "other"
        self._meter.report(usage)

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
            return False  # the governor closed, and settled it then
        if self._runtime.system.is_inherited:
            raise INHERITED.error(self.request_id)  # the parent process settles it
        failure = None
        if isinstance(error, Exception):
            now = self._runtime.clock.now() / 1000
            failure = understand(error, now, own_timeout=self.own_timeout)
        elif error is None and not self._meter.answered:
            self._runtime.warn_once("an attempt cost nothing, as attempt.report() was never called")
        earlier = self._retry
        stored = self._settle(self._bill(error, failure), failure)
        try:
            await stored.wait()
        except BaseException:
            # The charge is on its way whatever happens here; this waits until it is on disk.
            # Raising the shield only now keeps its cost off the usual path.
            with anyio.CancelScope(shield=True):
                await stored.wait()
            raise
        if failure is not None:
            had_output = self._meter.output_size > 0
            self._retry = recover(
                self.decision, self._policy, failure, earlier=earlier, had_output=had_output
            )
        return self._retry is not None

    def abandon(self, *, sent: bool = True) -> None:
        """Settle an attempt whose caller will not. `sent=False`: its call was never made."""
        if self._runtime.system.is_inherited:
            return
        unsent = not (sent or self._meter.answered)
        if self._phase is Phase.OFFERED or (self._phase is Phase.RUNNING and unsent):
            self._settle(NOT_DISPATCHED, None)
        elif self._phase is Phase.RUNNING:
            self._settle(self._bill(GeneratorExit(), None), None)

    def _bill(self, error: BaseException | None, failure: Failure | None) -> Bill:
        meter, decision = self._meter, self.decision
        cancelled = error is not None and not isinstance(error, Exception)
        # A provider that fails has said all that it will. A caller that leaves cuts it short.
        provider_failed = failure is not None and not (failure.own_deadline and failure.sent)
        final = provider_failed or meter.is_final(cancelled=cancelled or failure is not None)
        usage = (meter.usage or NO_USAGE) if final else meter.estimate(decision.context_tokens)
        state: AttemptState = "completed" if final and not cancelled else "cancelled"
        if isinstance(error, Exception):
            state = "failed"
        status = failure.status if failure else None
        nanos = self._nanos if final else min(self.decision.cost(usage.counts), MAX_NANOS)
        started, first_output = self._started, self._first_output
        return Bill(
            state=state,
            usage=usage,
            credit_nanos=nanos,
            usage_missing=meter.usage is None,
            reached_provider=meter.answered or status is not None,
            finish_kind=self._finish_kind,
            error_code=failure.code if failure else None,
            http_status=status,
            latency_ms=round((perf_counter() - started) * 1000),
            first_output_ms=round((first_output - started) * 1000) if first_output else None,
            baseline_nanos=min(decision.baseline_cost(usage.counts), MAX_NANOS),
        )

    def _settle(self, bill: Bill, failure: Failure | None) -> Future[None]:
        system, decision = self._runtime.system, self.decision
        self._phase, self._retry = Phase.ENDED, None
        self.fruitless = bill.state != "completed" and not self._meter.output_size
        stored: Future[None] = Future(system.replies)
        charge = Charge(decision.request_id, decision.fallback_index, bill, self._affinity_keys)
        system.writer.send(Settle(stored, charge, decision))
        # The breaker reads this before any later request, since both pass through its mailbox.
        system.breaker.send(Outcome(decision, bill.state == "completed", failure))
        self._runtime.ended(self)
        return stored
