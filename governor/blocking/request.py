"""The attempt loop, for a synchronous program."""

import sys
from collections.abc import AsyncIterator, Collection, Coroutine, Iterator, Mapping
from functools import partial
from types import TracebackType
from typing import Any, Self, TypeVar

from ..core import attempt, request
from ..core.timeouts import TimeLimits
from ..protocol.decision import Decision
from ..protocol.values import Usage
from ..providers.quirks import CHAT_LIMIT_KEYS
from .portal import Portal
from .processes import belongs_to_parent, current_process
from .wrapper import Wrapper

T = TypeVar("T")

_GENERATOR_EXIT_WAIT_SECONDS = 5


def run_inline(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends, on this thread and with no event loop."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    raise RuntimeError("a blocking call tried to await")


class Request(Wrapper[request.Request]):
    """One logical model call: `for attempt in request: with attempt: ...`"""

    def __iter__(self) -> Iterator["Attempt"]:
        return _Attempts(self._thread.get().portal, self._wrapped.get())


class _Attempts(Iterator["Attempt"]):
    def __init__(self, portal: Portal, wrapped: request.Request) -> None:
        self._portal, self._request, self._process = portal, wrapped, current_process()
        self._attempts: AsyncIterator[attempt.Attempt] | None = None
        self._last: Attempt | None = None

    def __next__(self) -> "Attempt":
        if self._last is not None and self._last._is_last:
            raise StopIteration
        if self._process is not current_process():
            raise belongs_to_parent("request")
        following = self._portal.call(self._next)
        if following is None:
            raise StopIteration
        self._last = Attempt(self._portal, following)
        return self._last

    async def _next(self) -> attempt.Attempt | None:
        self._attempts = self._attempts or aiter(self._request)
        return await anext(self._attempts, None)


class Attempt:
    """Make the call inside `with attempt`. Leaving the block settles it durably.

    It belongs to the process that was given it. A forked child can only read its properties.
    """

    def __init__(self, portal: Portal, wrapped: attempt.Attempt) -> None:
        self._portal, self._wrapped, self._process = portal, wrapped, current_process()
        self._is_last = False

    @property
    def decision(self) -> Decision:
        """The stored decision that admitted this attempt."""
        return self._wrapped.decision

    @property
    def request_id(self) -> str:
        """The id that all attempts of the request share."""
        return self._wrapped.request_id

    @property
    def index(self) -> int:
        """How many attempts of the request came before this one."""
        return self._wrapped.index

    @property
    def route(self) -> str:
        """What to call, as `provider:model`."""
        return self._wrapped.route

    @property
    def provider(self) -> str:
        """The route's provider."""
        return self._wrapped.provider

    @property
    def model(self) -> str:
        """The route's model, as its provider names it."""
        return self._wrapped.model

    @property
    def max_output_tokens(self) -> int | None:
        """The request's limit, lowered to the model's own."""
        return self._wrapped.max_output_tokens

    @property
    def finalize(self) -> bool:
        """Whether to ask for a last answer, without tools."""
        return self._wrapped.finalize

    @property
    def ended(self) -> bool:
        """Whether it has been settled."""
        return self._wrapped.ended

    @property
    def fruitless(self) -> bool:
        """Whether it ended with no answer, and none begun."""
        return self._wrapped.fruitless

    @property
    def own_timeout(self) -> bool:
        """Set this if the call has a time-out that its caller chose. The breaker ignores those."""
        return self._wrapped.own_timeout

    @own_timeout.setter
    def own_timeout(self, value: bool) -> None:
        self._wrapped.own_timeout = value

    @property
    def client_retries(self) -> int:
        """Set this to the retries that you switched off in the route's client."""
        return self._wrapped.client_retries

    @client_retries.setter
    def client_retries(self, value: int) -> None:
        self._wrapped.client_retries = value

    @property
    def time_limits(self) -> TimeLimits:
        """How long the provider may be silent. Past that, raise `ProviderError(code="timeout")`."""
        return self._wrapped.time_limits

    @property
    def policy_time_limits(self) -> TimeLimits:
        """As `time_limits`, without the defaults."""
        return self._wrapped.policy_time_limits

    @property
    def follows_tool_result(self) -> bool:
        """Whether its prompt answers a tool call."""
        return self._wrapped.follows_tool_result

    # These change only the attempt, so they need no trip to the governor's thread.

    def fit(
        self,
        parameters: Mapping[str, Any],
        *,
        limit_keys: tuple[str, ...] = CHAT_LIMIT_KEYS,
        host: str | None = None,
        ours: Collection[str] = (),
    ) -> dict[str, Any]:
        """A request's parameters as this route will take them, with its output limit."""
        return self._owned().fit(parameters, limit_keys=limit_keys, host=host, ours=ours)

    def report_earlier(self, usage: Usage) -> None:
        """As `report`, for counts that some of the output came after."""
        self._owned().report_earlier(usage)

    def tie(self, *tokens: str | None) -> None:
        """Name what only this provider can read back, such as a response id or a signature."""
        self._owned().tie(*tokens)

    def output(self, text: str) -> None:
        """Output has reached the caller. Only its length is kept."""
        self._owned().output(text)

    def output_so_far(self, size: int) -> None:
        """As `output`, for a caller that keeps its own count of UTF-8 bytes."""
        self._owned().output_so_far(size)

    def report(self, usage: Usage | None, *, finish: str | None = None) -> None:
        """The provider's counts so far, or None if it ended with nothing more to report.

        `finish` is why it stopped: `stop`, `length`, `tool_calls` or `content_filter`.
        """
        self._owned().report(usage, finish=finish)

    def abandon(self, *, sent: bool = True) -> None:
        """Settle an attempt whose caller will not."""
        self._portal.call(partial(self._owned().abandon, sent=sent))

    def __enter__(self) -> Self:
        run_inline(self._owned().__aenter__())
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        if error is not None and self._process is not current_process():
            return False  # such as the SystemExit that ends a child
        wrapped, recovers = self._owned(), False
        settle = partial(wrapped.__aexit__, kind, error, traceback)
        closing_generator = isinstance(sys.exception(), GeneratorExit)
        if self._portal.on_loop_thread or (closing_generator and not isinstance(error, Exception)):
            # The collector closes a generator on any thread, even one that settling needs.
            self._portal.send(settle, wait_seconds=_GENERATOR_EXIT_WAIT_SECONDS)
        elif not wrapped.ended:
            recovers = self._portal.call(settle)
        self._is_last = not recovers
        return recovers

    def _owned(self) -> attempt.Attempt:
        if self._process is not current_process():
            raise belongs_to_parent("attempt")
        return self._wrapped
