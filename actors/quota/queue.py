"""The attempts that wait for one budget's holds to settle, oldest first."""

from collections.abc import Iterator
from heapq import heappop, heappush
from typing import NamedTuple

from ...protocol.messages import Proposed
from ...protocol.quota.accounts import Balance
from ...protocol.quota.holds import Hold
from ...protocol.quota.tally import NoRoom, Room, room


class Waiter(NamedTuple):
    since: float
    request_id: str  # ordered by time, and unique, so a comparison ends here
    hold: Hold
    message: Proposed


class Queue:
    def __init__(self, stop: NoRoom) -> None:
        self.stop = stop  # what the first of them met
        self._heap: list[Waiter] = []

    def __len__(self) -> int:
        return len(self._heap)

    def keeps_back(self, hold: Hold) -> bool:
        """Whether a new request must queue.

        Not if the first waiter wants more than the budget has at all. That one will be cut down
        to whatever is left, so a smaller request may pass it.
        """
        return (self._heap[0].hold.need or 0) <= max(hold.need or 0, self.stop.left)

    def add(self, waiter: Waiter) -> None:
        heappush(self._heap, waiter)

    def pop(self) -> Waiter:
        return heappop(self._heap)

    def decidable(self, balance: Balance) -> Iterator[Waiter]:
        """Take those that need wait no longer: all that fit, or all if the budget is spent."""
        while self._heap:
            hold = self._heap[0].hold
            found = room(dict(hold.limits.budgets)[self.stop.account], balance, hold.need)
            if found is Room.HELD:
                return
            waiter = self.pop()
            if found is Room.ENOUGH and not waiter.message.admit.reply.abandoned:
                balance = balance._replace(held=balance.held + hold.nanos)
            yield waiter

    def older_than(self, moment: float) -> Iterator[Waiter]:
        while self._heap and self._heap[0].since <= moment:
            yield self.pop()
