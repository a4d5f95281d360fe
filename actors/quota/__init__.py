"""The quota actor: holds, the queue for a budget near its limit, rate limits and task budgets.

It proposes and the ledger disposes. A hold goes straight on to the commit, which sends back what
stopped it, if anything did. So nothing here can overspend, whatever other processes do.
"""

import anyio

from ...protocol.errors import Code, Refusal
from ...protocol.messages import (
    Admit,
    Balances,
    Classified,
    Deferred,
    Proposal,
    Reservation,
    ToQuota,
)
from ...protocol.quota.limits import Account, Balance, Hold
from ...protocol.quota.tally import NoRoom, Standing, standing
from ..runtime.actor import CLOSING, Actor
from ..system import System
from . import obstacles
from .holds import could_fit, hold_for
from .queue import Queue, Waiter

_POLL_SECONDS = 0.05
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
        # One budget's queue must leave room at the door for the others.
        self._max_waiters = max(1, system.settings.runtime.max_in_flight // 4)

    def handle(self, message: ToQuota) -> None:
        if isinstance(message, Proposal):
            hold = hold_for(message)
            if self._queues and (ahead := self._queue_before(message, hold)):
                self._wait(message, hold, ahead.stop, message)
            else:
                self.system.breaker.send(Reservation(message.admit, message, hold))
        elif isinstance(message, Balances):
            for account in self._queues.keys() & message.balances.keys() if self._queues else ():
                self._release(account, message.balances[account])
        elif isinstance(message, Deferred):
            self._defer(message)
        else:
            self._wind_up(message.proposal)

    def _queue_before(self, proposal: Proposal, hold: Hold) -> Queue | None:
        """A newcomer takes its turn, unless it takes nothing or the first would not fit whole."""
        if proposal.admit.waiting_since is not None or not hold.nanos:
            return None
        queues = (self._queues[account] for account, _ in hold.budgets if account in self._queues)
        return next((queue for queue in queues if queue.keeps_back(hold)), None)

    def _wind_up(self, proposal: Proposal) -> None:
        """An exhausted task gets one last answer in each turn."""
        admit = proposal.again(finalize=True)
        if admit.index == 0 and admit.wound_up:
            self.system.router.send(
                Classified(admit, proposal.decision.classification, _TASK_EXHAUSTED)
            )
        else:
            self.system.identity.send(admit)

    def _defer(self, message: Deferred) -> None:
        proposal, hold, stop = message.reservation.proposal, message.reservation.hold, message.stop
        if isinstance(stop, NoRoom):
            may_wait = standing(stop.limit, stop.balance, hold.need) is Standing.WAIT
            if may_wait and could_fit(proposal.decision, hold, stop.balance.left(stop.limit)):
                return self._wait(proposal, hold, stop, message)
            if stop.account in self._queues:
                self._release(stop.account, stop.balance)
        return self._go_on(proposal, obstacles.get_round(proposal, stop))

    def _go_on(self, proposal: Proposal, way: Admit | Refusal) -> None:
        if isinstance(way, Admit):
            self.system.identity.send(way)
        else:
            self.system.router.send(
                Classified(proposal.admit, proposal.decision.classification, way)
            )

    def _wait(
        self, proposal: Proposal, hold: Hold, stop: NoRoom, message: Proposal | Deferred
    ) -> None:
        since, now = proposal.admit.waiting_since, self.system.clock.steady()
        full = since is None and len(self._queues.get(stop.account, ())) >= self._max_waiters
        since = now if since is None else since
        if full or since <= self._longest_wait_began(now):
            smaller = obstacles.lowered(proposal, stop) if isinstance(message, Deferred) else None
            return self._go_on(proposal, smaller or obstacles.still_held(stop))
        waiter = Waiter(since, proposal.admit.request_id, proposal, hold, message)
        self._queues.setdefault(stop.account, Queue(stop)).add(waiter)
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

    async def _poll(self) -> None:
        """Other processes, a new period and a new limit send no notice, so the first in each queue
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
