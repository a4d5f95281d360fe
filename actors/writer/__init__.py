"""The writer actor: it gathers messages into batches for the ledger, and answers their senders."""

from collections import deque
from collections.abc import Callable

import anyio
from attrs import evolve, frozen

from ...protocol.errors import Code, Refusal
from ...protocol.events import DecisionEvent, UsageEvent
from ...protocol.logs import log
from ...protocol.messages import (
    Admit,
    Balances,
    Close,
    Commit,
    Grant,
    Message,
    Outcome,
    Proposed,
    Reservation,
    Sender,
    Settle,
    Stopped,
)
from ...protocol.sessions import SessionState
from ...storage.frames import Admission, Batch, Receipt, Rejection, Verdict
from ..runtime.actor import Actor
from ..runtime.events import Publisher
from ..runtime.mailbox import Mailbox
from .backlog import Backlog, Entry, Load

_MOST_IN_A_BATCH = 512
# While the worker commits one batch, the next can be on its way, if it is worth a commit.
_MOST_UNDER_WAY, _LEAST_TO_OVERLAP = 2, 48
_RETRY_SECONDS = 0.25
_REFUSALS = {
    Rejection.CONFLICT: Refusal(
        Code.DECISION_CONFLICT, "a different decision is stored under this id"
    ),
    Rejection.UNSTORABLE: Refusal(
        Code.GOVERNOR_STORAGE_UNAVAILABLE, "the ledger could not store this decision; see the log"
    ),
}


@frozen
class Answered(Message):
    """The ledger's answer to a batch."""

    load: Load
    outcome: Receipt | Refusal

    def refuse(self, refusal: Refusal) -> None:
        self.load.refuse(refusal)


@frozen
class Retry(Message):
    """Try the unstored charges again."""


ToWriter = Entry | Answered | Retry  # a `Proposed` that is no `Reservation` is a refusal


class Writer(Actor[ToWriter]):
    name = "writer"
    batch_size = 1024

    def __init__(
        self,
        mailbox: Mailbox[ToWriter],
        *,
        identity: Sender[Admit],
        quota: Sender[Stopped | Balances],
        breaker: Sender[Outcome],
        commit: Callable[[Batch, Callable[[Receipt | Refusal], None]], None],
        backlog: Backlog,
        events: Publisher,
        has_log: bool,
    ) -> None:
        super().__init__(mailbox)
        self._identity, self._quota, self._breaker = identity, quota, breaker
        self._commit, self._backlog, self._events, self._has_log = commit, backlog, events, has_log
        self._is_retrying = False

    def start(self) -> None:
        self._send_batches()

    def process(self) -> None:
        super().process()
        self._send_batches()

    def handle(self, message: ToWriter) -> None:
        if isinstance(message, Answered):
            return self._answer(message.load, message.outcome)
        if isinstance(message, Close) and self._is_idle():
            return message.reply.send(None)
        if isinstance(message, Retry) and (self._backlog.waiting or self._backlog.under_way):
            return None
        load = self._open_load()
        if isinstance(message, Proposed):
            hold = message.hold if isinstance(message, Reservation) else None
            load.batch.admissions.append(Admission.of(message.proposal, hold))
        elif isinstance(message, Settle):
            load.batch.charges.append(message.charge)
        elif isinstance(message, Commit):
            load.batch.add_command(message.command)
        return None if isinstance(message, Retry) else load.entries.append(message)

    def _is_idle(self) -> bool:
        """The worker finishes the commands that it has been sent, even if it is told to leave."""
        entries = (entry for load in self._backlog.under_way for entry in load.entries)
        return not self._backlog.waiting and all(
            isinstance(entry, Commit) and entry.reply.abandoned for entry in entries
        )

    def _open_load(self) -> Load:
        waiting = self._backlog.waiting
        if not waiting or len(waiting[-1].entries) >= _MOST_IN_A_BATCH:
            waiting.append(Load(Batch(logged=self._has_log)))
        return waiting[-1]

    def _send_batches(self) -> None:
        backlog = self._backlog
        while backlog.waiting and self._may_send(backlog.waiting[0]):
            self._send(backlog.waiting.popleft())
        if backlog.unstored and not self._is_retrying:
            self._is_retrying = True
            self.tasks.start_soon(self._retry_until_stored)

    def _may_send(self, load: Load) -> bool:
        under_way = len(self._backlog.under_way)
        if not under_way or self._backlog.unstored:
            return not under_way
        return under_way < _MOST_UNDER_WAY and len(load.entries) >= _LEAST_TO_OVERLAP

    def _send(self, load: Load) -> None:
        backlog, mailbox = self._backlog, self.mailbox
        # Unstored charges go in every batch, so nothing is admitted until they are stored.
        load.batch.charges += [settle.charge for settle in backlog.unstored.values()]
        backlog.under_way.append(load)
        try:
            self._commit(load.batch, lambda outcome: mailbox.send(Answered(load, outcome)))
        except Exception:
            mailbox.send(Answered(load, self.failure))
            raise

    async def _retry_until_stored(self) -> None:
        while self._backlog.unstored:
            await anyio.sleep(_RETRY_SECONDS)
            self.mailbox.send(Retry())
        self._is_retrying = False

    def _answer(self, load: Load, outcome: Receipt | Refusal) -> None:
        """Each step takes its work off the load, so that a restart goes on from where it was."""
        backlog = self._backlog
        if load in backlog.under_way:
            backlog.under_way.remove(load)
        if isinstance(outcome, Refusal):
            if outcome != backlog.fault:
                log.error("%s; calls are refused until that is mended", outcome.message)
            backlog.fault = outcome
            while load.entries:
                self.reject(load.entries.popleft(), outcome)
            return
        if backlog.fault is not None:
            log.warning("the ledger takes writes again")
            backlog.fault = None
        for charge in load.batch.charges if backlog.unstored else ():
            if late := backlog.unstored.pop(charge.key, None):
                self._events.publish(UsageEvent(late.decision, charge.bill))
        self._answer_entries(load.entries, outcome)
        while outcome.alerts:
            alert = outcome.alerts.pop(0)
            log.info(
                "a budget of kind %s has passed %d%% in %s", alert.kind, alert.percent, alert.period
            )
            self._events.publish(alert)
        if outcome.balances:
            self._quota.send(Balances(outcome.balances))

    def _answer_entries(self, entries: deque[Entry], receipt: Receipt) -> None:
        events = self._events
        while entries:
            entry = entries.popleft()
            try:
                if isinstance(entry, Settle):
                    if events.subscriptions:
                        events.publish(UsageEvent(entry.decision, entry.charge.bill))
                    entry.reply.send(None)
                elif isinstance(entry, Proposed):
                    self._pass_verdict(entry, receipt.verdicts.pop(0))
                elif isinstance(entry, Close):
                    entry.reply.send(None)
                elif isinstance(answer := receipt.answers.pop(0), Refusal):
                    entry.refuse(answer)
                else:
                    entry.reply.send(answer)
            except Exception:
                entry.refuse(self.failure)
                raise

    def _pass_verdict(self, message: Proposed, verdict: Verdict) -> None:
        proposal, findings = message.proposal, message.admit.findings
        if verdict is None:
            if self._events.subscriptions:
                self._events.publish(DecisionEvent(proposal.decision))
            grant = Grant(proposal.decision, findings.session, proposal.pricing, proposal.refusal)
            return message.admit.reply.send(grant)
        self._withdraw(message)
        if isinstance(verdict, SessionState):
            findings = findings._replace(session=verdict)
        elif verdict is Rejection.SESSION_LOST:
            log.warning(
                "the ledger had lost a session, as after a restore or a failover; storing it again"
            )
            findings = findings._replace(session_lost=True)
        elif verdict is Rejection.SESSION_DELETED:
            findings = findings._replace(session=evolve(findings.session, expires_at=0))
        elif not isinstance(verdict, Rejection):
            assert isinstance(message, Reservation)
            return self._quota.send(Stopped(message.admit, proposal, message.hold, verdict))
        elif verdict in _REFUSALS:
            return message.refuse(_REFUSALS[verdict])
        return self._identity.send(message.again(findings))

    def _withdraw(self, message: Message) -> None:
        """An attempt that will not happen may have been given a route's one probe."""
        if isinstance(message, Reservation):
            self._breaker.send(Outcome(message.proposal.decision))

    def reject(self, message: ToWriter, refusal: Refusal) -> None:
        if isinstance(message, Settle):
            # The call has happened: its caller gets the answer, and the charge waits.
            self._backlog.unstored[message.charge.key] = message
            message.reply.send(None)
        elif isinstance(message, Answered):
            self.mailbox.send(message)  # only the receipt can answer the rest of its messages
        else:
            self._withdraw(message)
            message.refuse(refusal)
