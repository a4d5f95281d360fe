"""Answers to questions, and the count of those still owed."""

from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from .event_loop import Event, event_type

T = TypeVar("T")


class Replies:
    def __init__(self) -> None:
        self.new_event = event_type()
        self.owed = 0


class Future(Generic[T]):
    """The `Reply` that a caller waits on."""

    __slots__ = ("_counted_in", "_event", "_on_late", "abandoned", "done", "error", "value")

    value: T

    def __init__(self, replies: Replies, *, counted: bool = False) -> None:
        """`counted`: until it is answered, it takes one of the places of `max_in_flight`."""
        self._event: Event = replies.new_event()
        self.error: Exception | None = None
        self._on_late: Callable[[T], None] | None = None
        self._counted_in = replies if counted else None
        replies.owed += counted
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
        if self._counted_in is not None:
            self._counted_in.owed -= 1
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
