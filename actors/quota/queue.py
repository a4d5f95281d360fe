"""The attempts that wait for one budget's holds to settle, oldest first."""

from collections.abc import Iterator
from heapq import heappop, heappush
from typing import NamedTuple

from ...protocol.messages import Deferred, Proposal
from ...protocol.quota.limits import Balance, Hold
from ...protocol.quota.tally import NoRoom, Standing, standing


class Waiter(NamedTuple):
    since: float
    request_id: str  # ordered by time, and unique, so a comparison ends here
    proposal: Proposal
    hold: Hold
    message: Proposal | Deferred


class Queue:
    def __init__(self, stop: NoRoom) -> None:
        self.stop = stop  # what the first of them met
        self._heap: list[Waiter] = []

    def __len__(self) -> int:
        return len(self._heap)

    def keeps_back(self, hold: Hold) -> bool:
        """A waiter that will be cut down to whatever is left lets smaller calls pass."""
        first = self._heap[0].hold.need
        return first <= max(hold.need, self.stop.balance.left(self.stop.limit))

    def add(self, waiter: Waiter) -> None:
        heappush(self._heap, waiter)

    def pop(self) -> Waiter:
        return heappop(self._heap)

    def decidable(self, balance: Balance) -> Iterator[Waiter]:
        """Take those that need wait no longer: all that fit, or all if the limit is spent."""
        while self._heap:
            hold = self._heap[0].hold
            limit = dict(hold.budgets)[self.stop.account]
            if standing(limit, balance, hold.need) is Standing.WAIT:
                return
            waiter = self.pop()
            fits = standing(limit, balance, hold.need) is Standing.OPEN
            if fits and not waiter.proposal.admit.reply.abandoned:
                balance = balance._replace(held=balance.held + hold.nanos)
            yield waiter

    def older_than(self, moment: float) -> Iterator[Waiter]:
        while self._heap and self._heap[0].since <= moment:
            yield self.pop()
