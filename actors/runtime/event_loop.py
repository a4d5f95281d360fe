"""The few places where asyncio and trio differ in a way that anyio does not cover."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Protocol, TypeVar

import anyio
from anyio.lowlevel import current_token

F = TypeVar("F", bound=Callable[..., Any])


class Event(Protocol):
    def set(self) -> None: ...

    def wait(self) -> Awaitable[object]: ...


class _AsyncioEvent:
    """`asyncio.Event` asks for the running loop at each wait, which is a system call. That took
    4% of a request's time."""

    __slots__ = ("_loop", "_waiters")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._waiters: list[asyncio.Future[None]] | None = []  # None once it is set

    def set(self) -> None:
        waiters, self._waiters = self._waiters, None
        for waiter in waiters or ():
            if not waiter.cancelled():
                waiter.set_result(None)

    def wait(self) -> Awaitable[None]:
        waiter: asyncio.Future[None] = asyncio.Future(loop=self._loop)
        if self._waiters is None:
            waiter.set_result(None)
        else:
            self._waiters.append(waiter)
        return waiter


def _on_asyncio() -> bool:
    return isinstance(current_token().native_token, asyncio.AbstractEventLoop)


def event_type() -> Callable[[], Event]:
    """Every request waits on two events, and anyio would look up the backend for each."""
    if _on_asyncio():
        return partial(_AsyncioEvent, asyncio.get_running_loop())
    import trio

    return trio.Event


def uninterruptible(function: F) -> F:
    """Trio raises Ctrl-C in whichever task is running. This sends it to the host's main task,
    as asyncio does, so that it never lands in the middle of an actor's step."""
    if _on_asyncio():
        return function
    import trio

    return trio.lowlevel.enable_ki_protection(function)


async def to_the_end(work: Callable[[], Awaitable[object]]) -> BaseException | None:
    """Finish `work`, which can be called again, and return a cancellation for the caller to raise.

    No shield keeps out a bare `asyncio.Task.cancel()`.
    """
    cancellation = None
    while True:
        try:
            with anyio.CancelScope(shield=True):
                await work()
        except asyncio.CancelledError as error:
            cancellation = error
        else:
            return cancellation


def host_task() -> "asyncio.Task[Any] | None":
    return asyncio.current_task() if _on_asyncio() else None
