"""The same stream, for a synchronous program."""

import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, Generic, Self

import anyio

from ..blocking import drive
from ..blocking.portal import Portal
from .streaming import E, Opener, Relay


class BlockingStream(Relay, Generic[E]):
    def __init__(self, request: Any, open_stream: Opener) -> None:
        super().__init__(request, open_stream)
        self._portal: Portal = request.portal
        self._closing = threading.RLock()

    @staticmethod
    def _pull(upstream: Any) -> Callable[[], Awaitable[Any]]:
        events = iter(upstream)

        async def pull() -> Any:
            if (event := next(events, None)) is None:
                raise StopAsyncIteration
            return event

        return pull

    @staticmethod
    async def _hang_up(upstream: Any) -> None:
        upstream.close()

    @staticmethod
    def _briefly() -> AbstractContextManager[object]:
        return nullcontext()  # the client's own time-out is the bound

    @property
    def response(self) -> Any:
        return _Response(self)

    def __next__(self) -> E:
        return next(self._read())

    def __iter__(self) -> Iterator[E]:
        return self._read(self._let_go)

    def _read(self, on_leaving: Callable[[], None] = lambda: None) -> Iterator[E]:
        following: Any = self._next if self._left else self._events.__anext__
        try:
            while True:
                try:  # as `drive` does, but with no call for each event
                    following().send(None)
                except StopIteration as done:
                    event = done.value
                except StopAsyncIteration:
                    return
                yield event
        finally:
            on_leaving()

    def close(self) -> None:
        if self._portal.is_collecting:
            return self._let_go()
        with self._closing:  # an earlier close may be reading the exact count
            return drive(self._close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _let_go(self) -> None:
        """The collector may call this on the governor's own thread, which must not block."""
        if self._is_open:
            self._closed = self._left = True
            runtime = self._runtime
            runtime.soon(lambda: runtime.clean_up(partial(anyio.to_thread.run_sync, self.close)))

    __del__ = _let_go


class _Response:
    """The current attempt's HTTP response. The SDK's helpers close a stream by closing this."""

    def __init__(self, stream: BlockingStream[Any]) -> None:
        self._stream = stream
        self.close = stream.close

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream._live[0][1].response, name)
