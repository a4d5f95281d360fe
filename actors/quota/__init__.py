"""The quota actor: it works out each attempt's hold, and queues those that must wait for room.

The rules are in `protocol/quota`. This actor only proposes: a hold goes straight on to the commit,
which sends back what stopped it, if anything did. So nothing here can overspend, whatever other
processes do.
"""

import anyio

from ...protocol.config.policy import Policy
from ...protocol.errors import CLOSING
from ...protocol.messages import Admit, Balances, Close, Proposed, Reservation, Sender, Stopped
from ...protocol.quota import stops
from ...protocol.quota.accounts import Account, Balance
from ...protocol.quota.holds import Hold, hold_for
from ...protocol.quota.tally import NoRoom
from ...protocol.request import Findings
from ...protocol.snapshot import Snapshot
from ..runtime.actor import Stage
from ..runtime.clock import Clock
from ..runtime.mailbox import Mailbox
from .queue import Queue, Waiter

ToQuota = Proposed | Balances | Close

_POLL_SECONDS = 0.05


class Quota(Stage[ToQuota]):
    name = "quota"

    def __init__(
        self,
        mailbox: Mailbox[ToQuota],
        *,
        identity: Sender[Admit],
        router: Sender[Admit],
        breaker: Sender[Reservation | Close],
        policy: Snapshot[Policy],
        clock: Clock,
        max_waiters: int,
    ) -> None:
        super().__init__(mailbox, breaker)
        self._identity, self._router, self._breaker = identity, router, breaker
        self._policy, self._clock, self._max_waiters = policy, clock, max_waiters
        self._queues: dict[Account, Queue] = {}
        self._is_polling = False

    def handle(self, message: ToQuota) -> None:
        if isinstance(message, Stopped):
            self._on_stop(message)
        elif isinstance(message, Proposed):
            hold = hold_for(message.proposal)
            if self._queues and (queue := self._queue_ahead_of(message, hold)):
                self._wait(message, hold, queue.stop)
            else:
                self._breaker.send(Reservation(message.admit, message.proposal, hold))
        elif isinstance(message, Balances):
            for account in self._queues.keys() & message.balances.keys():
                self._release(account, message.balances[account])

    def _queue_ahead_of(self, message: Proposed, hold: Hold) -> Queue | None:
        """A new request goes behind those that wait for one of its budgets, unless it is free."""
        if message.admit.findings.waiting_since is not None or not hold.nanos:
            return None
        queues = (self._queues.get(account) for account, _ in hold.limits.budgets)
        return next((queue for queue in queues if queue and queue.keeps_back(hold)), None)

    def _on_stop(self, message: Stopped) -> None:
        stop = message.stop
        if isinstance(stop, NoRoom):
            if stops.is_worth_waiting(message.proposal, message.hold, stop):
                return self._wait(message, message.hold, stop)
            if stop.account in self._queues:
                self._release(stop.account, stop.balance)
        return self._go_on(message, stops.after_stop(message.proposal, stop))

    def _go_on(self, message: Proposed, findings: Findings) -> None:
        recipient = self._identity if findings.refusal is None else self._router
        recipient.send(message.admit.knowing(findings))

    def _wait(self, message: Proposed, hold: Hold, stop: NoRoom) -> None:
        since, now = message.admit.findings.waiting_since, self._clock.steady()
        is_full = since is None and len(self._queues.get(stop.account, ())) >= self._max_waiters
        since = now if since is None else since
        if is_full or since <= self._longest_wait_began(now):
            if isinstance(message, Stopped):
                return self._go_on(message, stops.after_stop(message.proposal, stop, waited=True))
            return self._router.send(message.admit.refused(stops.still_held(stop)))
        waiter = Waiter(since, message.admit.request.id, hold, message)
        self._queues.setdefault(stop.account, Queue(stop)).add(waiter)
        self.mailbox.park(message)
        if not self._is_polling:
            self._is_polling = True
            self.tasks.start_soon(self._poll)
        return None

    def _longest_wait_began(self, now: float) -> float:
        return now - self._policy.current.rules.credits.max_wait_ms / 1000

    def _release(self, account: Account, balance: Balance) -> None:
        queue = self._queues[account]
        for waiter in queue.decidable(balance):
            self._resubmit(waiter)
        if not queue:
            del self._queues[account]

    def _resubmit(self, waiter: Waiter) -> None:
        message = waiter.message
        self.mailbox.unpark(message)
        if message.admit.reply.abandoned:
            message.refuse(CLOSING)  # nobody hears this, but it frees the request's place
        else:
            findings = message.admit.findings._replace(waiting_since=waiter.since)
            self._identity.send(message.again(findings))

    async def _poll(self) -> None:
        """Other processes, a new period and a new limit send no notice, so the first in each queue
        asks the ledger. Those whose time is up ask too, and that answer is their last."""
        while self._queues:
            await anyio.sleep(_POLL_SECONDS)
            expired = self._longest_wait_began(self._clock.steady())
            for account, queue in list(self._queues.items()):
                for waiter in [queue.pop(), *queue.older_than(expired)]:
                    self._resubmit(waiter)
                if not queue:
                    del self._queues[account]
        self._is_polling = False
