"""One admitted provider call, from its stored decision to its stored charge."""

from enum import Enum, auto
from time import perf_counter
from types import TracebackType
from typing import Self

import anyio

from ..actors.router.recovery import recover
from ..actors.runtime.replies import Future
from ..protocol.codec import tie_key
from ..protocol.config.routes import split_route
from ..protocol.decision import Decision
from ..protocol.errors import Code, GovernorError
from ..protocol.messages import Grant, Outcome, Retry, Settle
from ..protocol.quota.limits import Hold
from ..protocol.quota.prices import MAX_NANOS, price, weigh
from ..protocol.records import AttemptState, Bill, Charge, Failure
from ..protocol.values import Usage, check_count, text_size
from ..providers.failures import understand
from .metering import NO_USAGE, Meter
from .runtime import Runtime

_FINISH_KINDS = {"stop", "length", "tool_calls", "content_filter"}
_NOT_DISPATCHED = Bill("not_dispatched", NO_USAGE)


class Phase(Enum):
    OFFERED = auto()
    RUNNING = auto()
    ENDED = auto()


class Attempt:
    """Make the call inside `async with attempt`. Leaving the block settles it durably."""

    __slots__ = (
        "_context_tokens",
        "_finish_kind",
        "_first_output",
        "_grant",
        "_hold",
        "_meter",
        "_nanos",
        "_phase",
        "_retry",
        "_runtime",
        "_started",
        "_ties",
        "decision",
        "fruitless",
        "own_timeout",
    )

    def __init__(
        self, runtime: Runtime, grant: Grant, hold: Hold, context_tokens: int, retry: Retry | None
    ) -> None:
        self.decision: Decision = grant.decision
        self.own_timeout = False
        """Set this if the call has a time-out that its caller chose. The breaker ignores those."""
        self.fruitless = False
        """It ended with no answer, and none begun."""
        self._runtime = runtime
        self._grant = grant
        self._hold = hold
        self._context_tokens = context_tokens
        self._retry = retry  # what led here; once the attempt has ended, what follows
        self._meter = Meter()
        self._nanos = 0  # of the last report
        self._phase = Phase.OFFERED
        self._started = self._first_output = 0.0
        self._finish_kind: str | None = None
        self._ties: tuple[str, ...] = ()
        runtime.attempts.add(self)

    @property
    def request_id(self) -> str:
        return self.decision.request_id

    @property
    def index(self) -> int:
        return self.decision.fallback_index

    @property
    def route(self) -> str:
        return self.decision.route_id or ""

    @property
    def provider(self) -> str:
        return split_route(self.route)[0]

    @property
    def model(self) -> str:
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
        return self._phase is Phase.ENDED

    def tie(self, *tokens: str | None) -> None:
        """Name what only this provider can read back, such as a response id or a signature."""
        keys = {tie_key(token) for token in tokens if token and isinstance(token, str)}
        self._ties = tuple({*self._ties, *keys})
        for key in keys:
            self._runtime.note_tie(key, self.route)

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
        if self._phase is not Phase.RUNNING and not self._runtime.system.closing:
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
            if self._runtime.system.closing:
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
        failure = None
        if isinstance(error, Exception):
            now = self._runtime.system.clock.now() / 1000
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
            self._retry = recover(self._grant, earlier, failure, self._meter.output_size > 0)
        return self._retry is not None

    def abandon(self, *, sent: bool = True) -> None:
        """Settle an attempt whose caller will not."""
        unsent = not (sent or self._meter.answered)
        if self._phase is Phase.OFFERED or (self._phase is Phase.RUNNING and unsent):
            self._settle(_NOT_DISPATCHED, None)
        elif self._phase is Phase.RUNNING:
            self._settle(self._bill(GeneratorExit(), None), None)

    def _bill(self, error: BaseException | None, failure: Failure | None) -> Bill:
        meter, decision = self._meter, self.decision
        cancelled = error is not None and not isinstance(error, Exception)
        # A provider that fails has said all that it will. A caller that leaves cuts it short.
        provider_failed = failure is not None and not (failure.own_deadline and failure.sent)
        final = provider_failed or meter.is_final(cancelled=cancelled or failure is not None)
        usage = (meter.usage or NO_USAGE) if final else meter.estimate(self._context_tokens)
        state: AttemptState = "completed" if final and not cancelled else "cancelled"
        if isinstance(error, Exception):
            state = "failed"
        status = failure.status if failure else None
        nanos = self._nanos if final else min(self.decision.cost(usage.counts), MAX_NANOS)
        baseline = weigh(usage.counts, decision.baseline_weights)
        return Bill(
            state,
            usage,
            nanos,
            meter.usage is None,
            meter.answered or status is not None,
            self._finish_kind,
            failure.code if failure else None,
            status,
            round((perf_counter() - self._started) * 1000),
            round((self._first_output - self._started) * 1000) if self._first_output else None,
            min(price(baseline, decision.baseline_ppm, decision.tokens_per_credit), MAX_NANOS),
        )

    def _settle(self, bill: Bill, failure: Failure | None) -> Future[None]:
        runtime, decision = self._runtime, self.decision
        system = runtime.system
        self._phase, self._retry = Phase.ENDED, None
        self.fruitless = bill.state != "completed" and not self._meter.output_size
        stored: Future[None] = Future(runtime.replies)
        charge = Charge(
            decision.request_id, decision.fallback_index, self._hold, bill, self._ties, decision
        )
        system.writer.send(Settle(stored, charge))
        # The breaker reads this before any later request, since both pass through its mailbox.
        # It has nothing to learn from a success while it knows of no failure.
        breaker = system.breaker
        if failure or system.circuits.troubled or breaker.queued or breaker.in_hand:
            breaker.send(Outcome(decision, bill.state == "completed", failure))
        runtime.attempts.discard(self)
        if runtime.idle is not None and not runtime.attempts:
            runtime.idle.set()
        return stored
