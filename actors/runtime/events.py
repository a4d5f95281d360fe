"""Subscriptions. Publishing never waits: a subscriber that falls behind loses events."""

from typing import Self

import anyio

from ...protocol.events import Event

_EVENTS_FOR_A_TURN = 64


class Publisher:
    def __init__(self) -> None:
        self.subscriptions: list[Subscription] = []

    def publish(self, event: Event) -> None:
        for subscription in self.subscriptions:
            subscription._offer(event)

    def close(self) -> None:
        for subscription in list(self.subscriptions):
            subscription.end()


class Subscription:
    """`with governor.subscribe() as events: async for event in events: ...`"""

    def __init__(self, publisher: Publisher, buffer: int) -> None:
        self.dropped = 0
        """How many events found the buffer full."""
        self._send, self._receive = anyio.create_memory_object_stream[Event](buffer)
        self._publisher = publisher
        publisher.subscriptions.append(self)

    def _offer(self, event: Event) -> None:
        try:
            self._send.send_nowait(event)
        except anyio.WouldBlock:
            self.dropped += 1

    def end(self) -> None:
        """Take no more events. What is in the buffer can still be read."""
        if self in self._publisher.subscriptions:
            self._publisher.subscriptions.remove(self)
        self._send.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()
        self._receive.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        # Yielding to the loop for each event would fall behind.
        if self._receive.statistics().current_buffer_used % _EVENTS_FOR_A_TURN:
            return self._receive.receive_nowait()
        return await anext(self._receive)
