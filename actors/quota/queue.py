"""The attempts that wait for one account's holds to settle, oldest first."""

from collections.abc import Iterator
from heapq import heappop, heappush
from typing import NamedTuple

from ...protocol.credits import Balance, Standing, standing
from ...protocol.messages import Deferred, Proposal
from ...protocol.records import Hold


class Waiter(NamedTuple):
    since: float
    request_id: str  # ordered by time, and unique, so a comparison ends here
    proposal: Proposal
    hold: Hold
    message: Proposal | Deferred


class Queue:
    def __init__(self) -> None:
        self._heap: list[Waiter] = []

    def __len__(self) -> int:
        return len(self._heap)

    def add(self, waiter: Waiter) -> None:
        heappush(self._heap, waiter)

    def pop(self) -> Waiter:
        return heappop(self._heap)

    def decidable(self, balance: Balance) -> Iterator[Waiter]:
        """Take those that need wait no longer: all that fit, or all if the limit is spent."""
        spent, held = balance
        while self._heap and standing(self._heap[0].hold.limit, spent, held) is not Standing.WAIT:
            waiter = self.pop()
            if not waiter.proposal.admit.reply.abandoned:
                held += waiter.hold.nanos
            yield waiter

    def older_than(self, moment: float) -> Iterator[Waiter]:
        while self._heap and self._heap[0].since <= moment:
            yield self.pop()
