"""A provider's stream under the attempt loop, whatever its protocol."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import suppress
from types import AsyncGeneratorType, TracebackType
from typing import Any, Generic, Protocol, Self, TypeVar, cast

import anyio
from attrs import define

from ..attempt import Attempt
from ..request import Request

E = TypeVar("E")

_LAST_WORD_SECONDS = 2


class Upstream(Protocol):
    response: Any

    async def __anext__(self) -> Any: ...

    async def close(self) -> None: ...


class Reader(Protocol):
    """Knows one protocol's events. It tells the attempt about output and usage."""

    has_output: bool

    @property
    def finished(self) -> bool:
        """The terminal marker has come. Usage may still follow it."""

    def read(self, event: Any) -> bool:
        """Take note of an event, and say whether the caller is to see it."""

    def end(self) -> None:
        """The body is over. Raises if it was empty or cut short."""


Opener = Callable[[Attempt], Awaitable[tuple[Upstream, Reader]]]


@define
class _Live:
    attempt: Attempt
    upstream: Upstream


async def _relay(request: Request, open_stream: Opener, live: list[_Live]) -> AsyncGenerator[Any]:
    """Yields None when the first response is open, and then the events."""
    async for attempt in request:
        async with attempt:
            upstream, reader = await open_stream(attempt)
            try:
                first, live[:] = not live, [_Live(attempt, upstream)]
                if first:
                    yield None
                # Opening events wait for the first output: until then another route can take over.
                held = []
                while (event := await anext(upstream, None)) is not None:
                    if reader.read(event):
                        held.append(event)
                    while held and reader.has_output:
                        yield held.pop(0)
                reader.end()
                for event in held:
                    yield event
            except GeneratorExit:
                if not reader.finished:
                    raise
                await _read_usage(upstream, reader)
                return
            finally:
                with anyio.CancelScope(shield=True):
                    await upstream.close()


async def _read_usage(upstream: Upstream, reader: Reader) -> None:
    """Callers often stop at the finish reason, one event before the exact count."""
    with anyio.move_on_after(_LAST_WORD_SECONDS), suppress(Exception):
        while (event := await anext(upstream, None)) is not None:
            reader.read(event)
        reader.end()


class Stream(Generic[E]):
    """Settles its attempt and closes its response however the caller leaves it."""

    def __init__(self, request: Request, open_stream: Opener) -> None:
        self._runtime = request.cursor.runtime
        self._live: list[_Live] = []
        self._events = cast("AsyncGeneratorType[Any]", _relay(request, open_stream, self._live))
        self._loops = 0
        self._closed = False

    async def open(self) -> Self:
        await anext(self._events)
        return self

    @property
    def response(self) -> Any:
        """The HTTP response of the current attempt."""
        return self._live[0].upstream.response

    async def __anext__(self) -> E:
        try:
            event: E = await anext(self._events)
        except Exception:
            if self._closed:
                raise StopAsyncIteration from None
            raise
        return event

    def __aiter__(self) -> AsyncIterator[E]:
        return _Loop(self)

    async def close(self) -> None:
        self._closed = True
        if not self._events.ag_running:
            return await self._events.aclose()
        # Another task waits for the next event. Closing the response ends that wait.
        self._live[0].attempt.abandon()
        return await self._live[0].upstream.close()

    aclose = close

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self.close()

    def _let_go(self) -> None:
        def close_if_unread() -> None:
            if not self._loops and not self._events.ag_running and not self._closed:
                self._closed = True
                self._runtime.clean_up(self.close)

        if self._events.ag_frame is not None and not self._closed:
            self._runtime.soon(close_if_unread)

    __del__ = _let_go


class _Loop(Generic[E]):
    """Only the `for` statement holds this, so its end shows a `break` or a cancelled task."""

    def __init__(self, stream: Stream[E]) -> None:
        self._stream = stream
        stream._loops += 1

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Awaitable[E]:
        return self._stream.__anext__()

    def __del__(self) -> None:
        self._stream._loops -= 1
        self._stream._let_go()
