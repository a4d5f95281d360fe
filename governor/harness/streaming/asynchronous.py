"""A governed stream, for an async program."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, AsyncExitStack, suppress
from functools import partial
from inspect import isasyncgen
from typing import Any, Generic, Self, cast

import anyio

from ...core.attempt import Attempt
from ...core.request import Request
from ..deadlines import Patience
from .reader import Reader
from .relay import E, Relay, Source
from .states import State, Trigger

_FINAL_USAGE_SECONDS = 2


class _AsyncRelay(Relay[E]):
    _attempt: Attempt

    def __init__(self, request: Request, source: Source) -> None:
        super().__init__(request, source)
        self.loops = 0
        """How many `async for` statements are over the stream now."""
        self._attempts = aiter(request)
        self._closed: anyio.Event | None = None

    async def close(self) -> None:
        """A second close waits for the first, which may be reading the exact count."""
        if self.lifecycle.state is State.INHERITED:
            return
        if self._closed is None:
            self._closed = anyio.Event()
            try:
                await super().close()
            finally:
                self._closed.set()
        elif not self._closed.is_set():
            await self._closed.wait()

    def leave_soon(self, *, loops: int = 0) -> None:
        """For finalizers, which run on any thread. `loops` is how many have just ended."""
        self.loops -= loops
        if self.lifecycle.state in (State.IDLE, State.READING):
            self._runtime.soon(self._leave)

    def _leave(self) -> None:
        if not self.loops and self.lifecycle.apply(Trigger.LEAVE):
            self._runtime.clean_up(self.close)

    async def _enter_next_attempt(self, exit: AsyncExitStack) -> Attempt:
        self._attempt = await anext(self._attempts)
        return await exit.enter_async_context(self._attempt)

    def _abandon(self, *, sent: bool) -> None:
        self._attempt.abandon(sent=sent)

    async def _send(self, attempt: Attempt, patience: Patience) -> Any:
        return await patience.wait(partial(self._source.send, attempt))

    def _puller(
        self, reader: Reader, patience: Patience, exit: AsyncExitStack
    ) -> Callable[[], Awaitable[E]]:
        pull: Callable[[], Awaitable[E]] = self.upstream.__anext__
        if patience.is_endless:
            return pull
        return lambda: patience.wait(pull, has_output=reader.has_output)

    async def _hang_up(self, upstream: Any) -> None:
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

    def _time_limit(self) -> AbstractContextManager[object]:
        return anyio.move_on_after(_FINAL_USAGE_SECONDS)


class AsyncStream(Generic[E]):
    """Settles its attempt and closes its response however the caller leaves it."""

    def __init__(self, request: Request, source: Source) -> None:
        self._relay = _AsyncRelay[E](request, source)

    async def open(self) -> Self:
        """Make attempts until a provider begins to answer."""
        await self._relay.open()
        return self

    @property
    def response(self) -> Any:
        """The HTTP response of the current attempt."""
        return self._relay.upstream.response

    async def close(self) -> None:
        """Hang up, and settle the attempt. Any task may call this."""
        await self._relay.close()

    aclose = close

    async def __anext__(self) -> E:
        return await self._relay.next_event()

    def __aiter__(self) -> AsyncIterator[E]:
        return cast("AsyncIterator[E]", _Loop(self))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __del__(self) -> None:
        self._relay.leave_soon()


class _Loop(Generic[E]):
    """Only an `async for` statement holds this, so its end shows a `break` or a cancelled task."""

    __slots__ = ("__anext__", "_relay", "_stream")

    def __init__(self, stream: AsyncStream[E]) -> None:
        self._stream, self._relay = stream, stream._relay
        self._relay.loops += 1
        self.__anext__ = self._relay.next_event

    def __aiter__(self) -> Self:
        return self

    def __del__(self) -> None:
        self._relay.leave_soon(loops=1)
