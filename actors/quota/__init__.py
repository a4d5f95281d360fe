"""The quota actor: holds, the queue for an account near its limit, and task budgets.

It proposes and the ledger disposes. A hold goes straight on to the commit, which sends back the
balance if it had no room. So nothing here can overspend, whatever other processes do.
"""

import anyio

from ...protocol.credits import Account, Balance, Standing, format_credits, standing
from ...protocol.errors import Code, Refusal
from ...protocol.messages import (
    Balances,
    Classified,
    Deferred,
    Proposal,
    Reservation,
    ToQuota,
)
from ...protocol.records import Hold
from ..actor import CLOSING, Actor
from ..system import System
from .holds import hold_for
from .queue import Queue, Waiter

_POLL_SECONDS = 0.05
_STILL_HELD = Refusal(
    Code.QUOTA_EXCEEDED,
    "the user's calls in flight may use up the rest of the quota; try again when they end",
    retry_after=1.0,
)
_TASK_EXHAUSTED = Refusal(
    Code.TASK_BUDGET_EXHAUSTED,
    "the task has used its budget and had its last answer; start a new scope, or reset() it",
)


class Quota(Actor[ToQuota]):
    name = "quota"

    def __init__(self, system: System) -> None:
        super().__init__(system)
        self._queues: dict[Account, Queue] = {}
        self._polling = False
        # One user's queue must leave room at the door for the others.
        self._max_waiters = max(1, system.settings.runtime.max_in_flight // 4)

    def handle(self, message: ToQuota) -> None:
        if isinstance(message, Proposal):
            hold = hold_for(message)
            if hold.account in self._queues and message.admit.waiting_since is None:
                self._wait(message, hold, message)
            else:
                self.system.breaker.send(Reservation(message.admit, message, hold))
        elif isinstance(message, Balances):
            for account in self._queues.keys() & message.balances.keys() if self._queues else ():
                self._release(account, message.balances[account])
        elif isinstance(message, Deferred):
            self._defer(message)
        else:
            self._wind_up(message.proposal)

    def _wind_up(self, proposal: Proposal) -> None:
        """An exhausted task gets one last answer in each turn."""
        admit, last = proposal.again(finalize=True), proposal.admit.previous
        if admit.index == 0 and last is not None and last.finalize:
            self.system.router.send(
                Classified(admit, proposal.decision.classification, _TASK_EXHAUSTED)
            )
        else:
            self.system.identity.send(admit)

    def _defer(self, message: Deferred) -> None:
        proposal, hold = message.reservation.proposal, message.reservation.hold
        if standing(hold.limit, *message.balance) is Standing.WAIT:
            return self._wait(proposal, hold, message)
        if hold.account in self._queues:
            self._release(hold.account, message.balance)
        user, period = hold.account
        advice = (
            f"{user!r} has spent {format_credits(message.balance.spent)} of "
            f"{format_credits(hold.limit)} credits in {period}; "
            "raise monthly_credits, or wait for the next month"
        )
        return self._refuse(proposal, Refusal(Code.QUOTA_EXCEEDED, advice))

    def _wait(self, proposal: Proposal, hold: Hold, message: Proposal | Deferred) -> None:
        since, now = proposal.admit.waiting_since, self.system.clock.steady()
        full = since is None and len(self._queues.get(hold.account, ())) >= self._max_waiters
        since = now if since is None else since
        if full or since <= self._longest_wait_began(now):
            return self._refuse(proposal, _STILL_HELD)
        waiter = Waiter(since, proposal.admit.request_id, proposal, hold, message)
        self._queues.setdefault(hold.account, Queue()).add(waiter)
        self.mailbox.park(message)
        if not self._polling:
            self._polling = True
            self.tasks.start_soon(self._poll)
        return None

    def _longest_wait_began(self, now: float) -> float:
        return now - self.system.ledger.policy.rules.credits.max_wait_ms / 1000

    def _release(self, account: Account, balance: Balance) -> None:
        queue = self._queues[account]
        for waiter in queue.decidable(balance):
            self._resubmit(waiter)
        if not queue:
            del self._queues[account]

    def _resubmit(self, waiter: Waiter) -> None:
        self.mailbox.unpark(waiter.message)
        if waiter.proposal.admit.reply.abandoned:
            waiter.proposal.refuse(CLOSING)  # nobody hears this, but it frees the place
        else:
            self.system.identity.send(waiter.proposal.again(waiting_since=waiter.since))

    def _refuse(self, proposal: Proposal, refusal: Refusal) -> None:
        classification = proposal.decision.classification
        self.system.router.send(Classified(proposal.admit, classification, refusal))

    async def _poll(self) -> None:
        """Other processes, a new month and a new limit send no notice, so the first in each queue
        asks the ledger. Those whose time is up ask too, and that answer is their last."""
        while self._queues:
            await anyio.sleep(_POLL_SECONDS)
            expired = self._longest_wait_began(self.system.clock.steady())
            for account, queue in list(self._queues.items()):
                for waiter in [queue.pop(), *queue.older_than(expired)]:
                    self._resubmit(waiter)
                if not queue:
                    del self._queues[account]
        self._polling = False
