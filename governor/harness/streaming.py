"""A provider's stream under the attempt loop, whatever its protocol."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, suppress
from inspect import isasyncgen
from types import AsyncGeneratorType
from typing import Any, Generic, Protocol, Self, TypeVar, cast

import anyio

from ..core.attempt import Attempt

E = TypeVar("E")

_LAST_WORD_SECONDS = 2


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


Opener = Callable[[Attempt], Awaitable[tuple[Any, Reader]]]
"""Makes the call. Returns the SDK's stream, and a reader for it."""
OnError = Callable[[Attempt, Exception], None]
"""Sees what a stream raised, and may raise something clearer."""


async def opening(pull: Callable[[], Awaitable[Any]], reader: Reader) -> list[Any]:
    """The events up to the first output. They wait for it, so that another route can take over."""
    held = []
    try:
        while not reader.has_output:
            if reader.read(event := await pull()):
                held.append(event)
        return held
    except StopAsyncIteration:
        pass
    reader.end()
    return held


class _Live(list[tuple[Attempt, Any]]):
    """The current attempt and its response, once there is one."""

    closed = False
    on_error: OnError


class Relay:
    """What the async and the blocking stream share. The second runs the same coroutines through
    `drive`, and so has its own two ways to wait."""

    def __init__(
        self, request: Any, open_stream: Opener, on_error: OnError = lambda *_: None
    ) -> None:
        self._runtime = request.runtime
        self._live = _Live()
        self._live.on_error = on_error
        # Not a method of this object, whose finalizer must run as soon as the caller drops it.
        relay = _relay(request, open_stream, self._live, type(self))
        self._events = cast("AsyncGeneratorType[Any]", relay)
        self._closed = self._left = False
        # Or the collector could finalize it beside this object, on a thread that must not block.
        self._runtime.streams[id(self._live)] = relay

    async def open(self) -> Self:
        await anext(self._events)
        return self

    @staticmethod
    def _pull(upstream: Any) -> Callable[[], Awaitable[Any]]:
        return upstream.__anext__  # type: ignore[no-any-return]

    @staticmethod
    async def _hang_up(upstream: Any) -> None:
        with anyio.CancelScope(shield=True):
            if not isasyncgen(upstream):
                await upstream.close()
                return
            # A framework's generator may leave its response open when it is closed. Cancelling it
            # while it reads reaches the SDK's own clean-up.
            with anyio.move_on_after(0), suppress(Exception):
                async for _ in upstream:
                    pass
            await upstream.aclose()

    @staticmethod
    def _briefly() -> AbstractContextManager[object]:
        return anyio.move_on_after(_LAST_WORD_SECONDS)

    def _next(self) -> Awaitable[Any]:
        if self._left:
            raise RuntimeError("this stream was closed when its loop was left")
        return self._events.__anext__()

    async def _close(self) -> None:
        self._closed = self._live.closed = True
        if not self._events.ag_running:
            return await self._events.aclose()
        # Another task waits for the next event. Closing the response ends that wait.
        attempt, upstream = self._live[0]
        attempt.abandon()
        return await self._hang_up(upstream)

    @property
    def _is_open(self) -> bool:
        return self._events.ag_frame is not None and not self._closed


async def _relay(
    request: Any, open_stream: Opener, live: _Live, manner: type[Relay]
) -> AsyncGenerator[Any]:
    """Yields None when the first response is open, and then the events."""
    try:
        async for attempt in request:
            if live.closed:  # by another task, between two attempts
                attempt.abandon()
                return
            async with attempt:
                upstream, reader = await open_stream(attempt)
                pull, read = manner._pull(upstream), reader.read
                try:
                    first, live[:] = not live, [(attempt, upstream)]
                    if first:
                        yield None
                    elif live.closed:
                        attempt.abandon()
                        return
                    for event in await opening(pull, reader):
                        yield event
                    with suppress(StopAsyncIteration):
                        while True:
                            if read(event := await pull()):
                                yield event
                    reader.end()
                except Exception as error:
                    if not live.closed:  # by another task, which ended the wait
                        live.on_error(attempt, error)
                        raise
                except GeneratorExit:
                    if not reader.finished:
                        raise
                    # Callers often stop at the finish reason, one event before the exact count.
                    with manner._briefly(), suppress(Exception):
                        with suppress(StopAsyncIteration):
                            while True:
                                read(await pull())
                        reader.end()
                    return
                finally:
                    await manner._hang_up(upstream)
    finally:
        del request.runtime.streams[id(live)]


class Stream(Relay, Generic[E]):
    """Settles its attempt and closes its response however the caller leaves it."""

    _loops = 0
    _closing: anyio.Event | None = None

    @property
    def response(self) -> Any:
        """The HTTP response of the current attempt."""
        return self._live[0][1].response

    __anext__ = Relay._next

    async def close(self) -> None:
        """A second close waits for the first, which may be reading the exact count."""
        if self._closing is None:
            self._closing = anyio.Event()
            try:
                await self._close()
            finally:
                self._closing.set()
        elif not self._closing.is_set():
            await self._closing.wait()

    aclose = close

    def __aiter__(self) -> AsyncIterator[E]:
        return cast("AsyncIterator[E]", _Loop(self))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _let_go(self) -> None:
        def close_if_unread() -> None:
            if not self._loops and not self._events.ag_running and not self._closed:
                self._closed = self._left = True
                self._runtime.clean_up(self.close)

        if self._is_open:
            self._runtime.soon(close_if_unread)

    __del__ = _let_go


class _Loop(Generic[E]):
    """Only the `for` statement holds this, so its end shows a `break` or a cancelled task."""

    __slots__ = ("__anext__", "_stream")  # a slot, so that no chunk pays for a call through here

    def __init__(self, stream: Stream[E]) -> None:
        self._stream = stream
        stream._loops += 1
        self.__anext__ = stream._next if stream._left else stream._events.__anext__

    def __aiter__(self) -> Self:
        return self

    def __del__(self) -> None:
        self._stream._loops -= 1
        self._stream._let_go()
