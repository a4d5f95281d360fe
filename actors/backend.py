"""The two places where the event loop's own primitives beat anyio's wrappers."""

import asyncio
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from anyio.lowlevel import current_token

F = TypeVar("F", bound=Callable[..., Any])


class Event(Protocol):
    def set(self) -> None: ...

    async def wait(self) -> object: ...


def _on_asyncio() -> bool:
    return isinstance(current_token().native_token, asyncio.AbstractEventLoop)


def event_type() -> Callable[[], Event]:
    """Every request waits on two events, and anyio looks up the backend for each."""
    if _on_asyncio():
        return asyncio.Event
    import trio

    return trio.Event


def uninterruptible(function: F) -> F:
    """Trio raises Ctrl-C in whichever task is running. This sends it to the host's main task,
    as asyncio does, so that it never lands in the middle of an actor's step."""
    if _on_asyncio():
        return function
    import trio

    return trio.lowlevel.enable_ki_protection(function)
