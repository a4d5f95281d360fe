"""A governed stream, for a synchronous program.

It runs the relay's coroutines on the caller's thread. They block, and never suspend.
"""

import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, AsyncExitStack, nullcontext
from functools import partial
from typing import Any, Generic, Self

import anyio

from ... import blocking
from ...blocking.request import run_inline
from ...core.attempt import Attempt
from ..deadlines import Alarm, Patience
from .reader import Reader
from .relay import E, Relay, Source
from .states import State, Trigger


class _BlockingRelay(Relay[E]):
    _attempt: blocking.Attempt

    def __init__(self, request: blocking.Request, source: Source) -> None:
        super().__init__(request._wrapped.get(), source)
        self._portal = request._thread.get().portal
        self._attempts = iter(request)
        self._closing = threading.RLock()

    def close_now(self) -> None:
        """A second close waits for the first, which may be reading the exact count."""
        if self.lifecycle.state is State.INHERITED:
            return
        if self._portal.on_loop_thread:  # in a generator that the collector is closing there
            self.leave()
            return
        with self._closing:
            run_inline(self.close())

    def leave(self) -> None:
        """For finalizers, which must not block: a worker thread does the closing."""
        if self.lifecycle.apply(Trigger.LEAVE):
            close = partial(anyio.to_thread.run_sync, self.close_now)
            self._runtime.soon(partial(self._runtime.clean_up, close))

    async def _enter_next_attempt(self, exit: AsyncExitStack) -> Attempt:
        self._attempt = next(self._attempts)
        return exit.enter_context(self._attempt)._wrapped

    def _abandon(self, *, sent: bool) -> None:
        self._attempt.abandon(sent=sent)

    async def _send(self, attempt: Attempt, patience: Patience) -> Any:
        began = time.monotonic()
        upstream = self._source.send(attempt)  # which bounds its own wait
        patience.spend(time.monotonic() - began)
        return upstream

    def _puller(
        self, reader: Reader, patience: Patience, exit: AsyncExitStack
    ) -> Callable[[], Awaitable[E]]:
        read: Callable[[], E | None] = partial(next, iter(self.upstream), None)
        if not patience.is_endless:
            alarm = Alarm(patience, self.upstream.response)
            exit.callback(alarm.stop)
            read = alarm.guarding(read, lambda: reader.has_output)

        async def pull() -> E:
            if (event := read()) is None:
                raise StopAsyncIteration
            return event

        return pull

    async def _hang_up(self, upstream: Any) -> None:
        upstream.close()

    def _time_limit(self) -> AbstractContextManager[object]:
        return nullcontext()  # the client's own time-out is the bound


class BlockingStream(Generic[E]):
    """Settles its attempt and closes its response however the caller leaves it."""

    def __init__(self, request: blocking.Request, source: Source) -> None:
        self._relay = _BlockingRelay[E](request, source)

    def open(self) -> Self:
        """Make attempts until a provider begins to answer."""
        run_inline(self._relay.open())
        return self

    @property
    def response(self) -> Any:
        """The HTTP response of the current attempt."""
        return _Response(self)

    def close(self) -> None:
        """Hang up, and settle the attempt. Any thread may call this."""
        self._relay.close_now()

    def __next__(self) -> E:
        try:
            return run_inline(self._relay.next_event())
        except StopAsyncIteration:
            raise StopIteration from None

    def __iter__(self) -> Iterator[E]:
        next_event = self._relay.next_event
        try:
            while True:
                yield run_inline(next_event())
        except StopAsyncIteration:
            pass
        except GeneratorExit:  # the `for` statement was left
            self._relay.leave()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        self._relay.leave()


class _Response:
    """The current attempt's HTTP response. The SDK's helpers close a stream by closing this."""

    def __init__(self, stream: BlockingStream[Any]) -> None:
        self._stream = stream
        self.close = stream.close

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream._relay.upstream.response, name)
