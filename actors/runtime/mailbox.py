"""An actor's bounded, typed channel. It outlives the actor, and so does what is in hand."""

from collections import deque
from typing import Generic, TypeVar

import anyio
from anyio.lowlevel import checkpoint

from ...protocol.errors import CLOSING
from ...protocol.messages import Message
from .event_loop import Event, event_type

M = TypeVar("M", bound=Message)


class Mailbox(Generic[M]):
    """Other actors get it as a `Sender`. Only its own actor and the supervisor use the rest."""

    def __init__(self, capacity: int) -> None:
        self._send, self._receive = anyio.create_memory_object_stream[M](capacity)
        self._new_event = event_type()
        self._wake: Event | None = None
        self._parked: dict[int, M] = {}
        self.queued = 0
        self.in_hand: deque[M] = deque()
        """Taken but not finished. The first is the one being handled."""
        self.batches_finished = 0
        self.is_closing = False
        """Its actor has handled a `Close`."""

    def send(self, message: M) -> None:
        """Never waits: the system admits no more requests than the mailboxes have room for."""
        self._send.send_nowait(message)
        self.queued += 1
        if self._wake is not None:
            self._wake.set()
            self._wake = None

    async def wait(self) -> None:
        """Wait for work, and let other tasks run at least once.

        Waiting apart from receiving means that a cancellation can never take a message with it.
        """
        if self.in_hand or self.queued:
            await checkpoint()
        else:
            self._wake = self._new_event()
            await self._wake.wait()

    def take(self, most: int) -> None:
        count, receive = min(most, self.queued), self._receive.receive_nowait
        self.in_hand.extend([receive() for _ in range(count)])
        self.queued -= count

    @property
    def parked(self) -> list[M]:
        return list(self._parked.values())

    def park(self, message: M) -> None:
        """Set a message aside for later. If the actor dies first, it is delivered again."""
        self._parked[id(message)] = message

    def unpark(self, message: M) -> None:
        del self._parked[id(message)]

    def redeliver(self) -> None:
        self.in_hand.extend(self._parked.values())
        self._parked.clear()

    def close(self) -> None:
        """Refuse whatever is left, once the actor has stopped for good."""
        self.take(self.queued)
        self.redeliver()
        while self.in_hand:
            self.in_hand.popleft().refuse(CLOSING)
        self._send.close()
        self._receive.close()
