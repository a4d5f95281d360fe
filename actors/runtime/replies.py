"""Answers to questions, and the count of those still owed."""

from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

from .backend import Event, event_type

T = TypeVar("T")


class Replies:
    def __init__(self) -> None:
        self.new_event = event_type()
        self.owed: set[Future[Any]] = set()


class Future(Generic[T]):
    """The `Reply` that a caller waits on."""

    __slots__ = ("_event", "_on_late", "_owed", "abandoned", "done", "error", "value")

    value: T

    def __init__(self, replies: Replies, *, owed: bool = True) -> None:
        """`owed`: it takes a place at the door, and closing waits for it."""
        self._event: Event = replies.new_event()
        self.error: Exception | None = None
        self._on_late: Callable[[T], None] | None = None
        self._owed = replies.owed
        if owed:
            self._owed.add(self)
        self.abandoned = self.done = False

    def send(self, value: T) -> None:
        if not self.done:
            self.value = value
            self._finish()
            if self._on_late is not None:
                self._on_late(value)

    def fail(self, error: Exception) -> None:
        if not self.done:
            self.error = error
            self._finish()

    def _finish(self) -> None:
        self.done = True
        self._owed.discard(self)
        self._event.set()

    def wait(self) -> Awaitable[object]:
        return self._event.wait()

    async def get(self, on_late: Callable[[T], None] | None = None) -> T:
        """Wait for the answer. If the wait is cancelled, `on_late` gets it instead."""
        try:
            await self._event.wait()
        except BaseException:
            self.abandoned = True
            if not self.done:
                self._on_late = on_late
            elif self.error is None and on_late is not None:
                on_late(self.value)
            raise
        if self.error is not None:
            try:
                raise self.error
            finally:
                self.error = None  # or its traceback would keep the caller's frames in a cycle
        return self.value
