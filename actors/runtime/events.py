"""Subscriptions. Publishing never waits: a subscriber that falls behind loses events."""

from typing import Self

import anyio

from ...protocol.events import Event


class Subscription:
    """`with governor.subscribe() as events: async for event in events: ...`"""

    def __init__(self, subscribers: list["Subscription"], buffer: int) -> None:
        self.dropped = 0
        """How many events found the buffer full."""
        self._send, self._receive = anyio.create_memory_object_stream[Event](buffer)
        self._subscribers = subscribers
        subscribers.append(self)

    def end(self) -> None:
        """What is in the buffer can still be read."""
        if self in self._subscribers:
            self._subscribers.remove(self)
        self._send.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()
        self._receive.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if self._receive.statistics().current_buffer_used % 64:
            return self._receive.receive_nowait()  # a turn of the loop for each would fall behind
        return await anext(self._receive)


def publish(subscribers: list[Subscription], event: Event) -> None:
    for subscription in subscribers:
        try:
            subscription._send.send_nowait(event)
        except anyio.WouldBlock:
            subscription.dropped += 1
