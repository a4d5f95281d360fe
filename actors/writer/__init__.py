"""The writer actor: every commit passes through it, in batches."""

from itertools import islice
from typing import Any

import anyio

from ...protocol.commands import ToWriter
from ...protocol.errors import Code, GovernorError, Refusal
from ...protocol.events import DecisionEvent, UsageEvent
from ...protocol.messages import (
    Balances,
    Deferred,
    Grant,
    Outcome,
    Overdue,
    Proposal,
    Reservation,
    Settle,
    Stage,
    Wake,
)
from ...protocol.quota.tally import NoRoom, TooFast
from ...storage.batch import Batch, Receipt
from ...storage.tables.admissions import Ruling, Verdict
from ..runtime.actor import Actor
from ..runtime.events import publish
from ..runtime.faults import log

_RETRY_SECONDS = 0.25
_CONFLICT = Refusal(Code.DECISION_CONFLICT, "a different decision is stored under this id")


class Writer(Actor[ToWriter]):
    name = "writer"
    batch_size = 1024

    _retrying = False

    def start(self) -> None:
        self._retry_kept()

    async def process(self, *, suspect: bool) -> None:
        """A commit is left on the desk until it is answered. A writer that is killed meanwhile
        does not repeat it: its successor waits for the same one."""
        desk, in_hand = self.system.desk, self.mailbox.in_hand
        if desk.commit is None:
            count = 1 if suspect else len(in_hand)  # one at a time finds the culprit
            desk.commit = count, self.system.ledger.commit(self._gather(count))
        count, job = desk.commit
        await job.wait()
        desk.commit = None
        try:
            receipt = job.outcome()
        except GovernorError as error:
            self._fail(count, Refusal.of(error))
        else:
            self._answer(count, receipt)

    def _gather(self, count: int) -> Batch:
        # Kept charges go in every batch, so nothing is admitted until they are stored.
        system = self.system
        logged = system.harness.append_decision is not None
        batch = Batch(system.clock.now(), logged, charges=list(system.desk.kept))
        for message in islice(self.mailbox.in_hand, count):
            if isinstance(message, Reservation):
                batch.admissions.append((message.proposal, message.hold))
            elif isinstance(message, Settle):
                batch.charges.append(message.charge)
            elif isinstance(message, Proposal):
                batch.admissions.append((message, None))
            elif not isinstance(message, Wake):
                batch.commands.append(message)
        return batch

    def _answer(self, count: int, receipt: Receipt) -> None:
        system, in_hand = self.system, self.mailbox.in_hand
        if system.desk.fault is not None:
            log.warning("the ledger takes writes again")
        if system.subscribers:
            settled = (m.charge for m in islice(in_hand, count) if isinstance(m, Settle))
            for charge in (*system.desk.kept, *settled):
                assert charge.decision is not None
                publish(system.subscribers, UsageEvent(charge.decision, charge.bill))
        system.desk.fault, system.desk.kept = None, []
        verdicts = iter(receipt.verdicts)
        answers: Any = iter(receipt.answers)
        for _ in range(count):
            message = in_hand[0]
            if isinstance(message, Settle):
                message.reply.send(None)
            elif isinstance(message, Stage):
                self._rule(message, next(verdicts))
            elif not isinstance(message, Wake):
                answer = next(answers)
                if isinstance(answer, GovernorError):
                    message.reply.fail(answer)
                else:
                    message.reply.send(answer)
            in_hand.popleft()
        for alert in receipt.alerts:
            log.info(
                "a budget of kind %s has passed %d%% in %s", alert.kind, alert.percent, alert.period
            )
            publish(system.subscribers, alert)
        if receipt.balances:
            system.quota.send(Balances(receipt.balances))

    def _rule(self, message: Reservation | Proposal, verdict: Verdict) -> None:
        system, admit = self.system, message.admit
        proposal = message.proposal if isinstance(message, Reservation) else message
        if verdict is Ruling.STORED:
            outcome = message.hold if isinstance(message, Reservation) else message.refusal
            assert outcome is not None
            if system.subscribers:
                publish(system.subscribers, DecisionEvent(proposal.decision))
            admit.reply.send(Grant(proposal.decision, admit.session, proposal.pricing, outcome))
            return
        self._withdraw(message)
        if isinstance(verdict, NoRoom | TooFast):
            assert isinstance(message, Reservation)
            system.quota.send(Deferred(admit, message, verdict))
        elif verdict is Ruling.CONFLICT:
            admit.refuse(_CONFLICT)
        elif verdict is Ruling.OVERDUE:
            system.quota.send(Overdue(admit, proposal))
        elif verdict is Ruling.STALE_POLICY:
            system.identity.send(proposal.again())
        else:
            system.identity.send(proposal.again(session=verdict))

    def _withdraw(self, message: ToWriter) -> None:
        """An attempt that will not happen may have been given a route's one probe."""
        if isinstance(message, Reservation) and self.system.circuits.troubled:
            self.system.breaker.send(Outcome(message.proposal.decision))

    def _fail(self, count: int, fault: Refusal) -> None:
        if fault != self.system.desk.fault:
            log.error("%s; calls are refused until that is mended", fault.message)
        self.system.desk.fault = fault
        for _ in range(count):
            self.reject(self.mailbox.in_hand.popleft(), fault)
        self._retry_kept()

    def reject(self, message: ToWriter, refusal: Refusal) -> None:
        if isinstance(message, Settle):
            # The call has happened: its caller gets the answer, and the charge waits.
            self.system.desk.kept.append(message.charge)
            message.reply.send(None)
        else:
            self._withdraw(message)
            message.refuse(refusal)

    def reject_all(self, refusal: Refusal) -> None:
        """Those in a commit under way are spared: only its result can answer them."""
        commit, in_hand = self.system.desk.commit, self.mailbox.in_hand
        committing = [in_hand.popleft() for _ in range(commit[0] if commit else 0)]
        super().reject_all(refusal)
        in_hand.extend(committing)

    def _retry_kept(self) -> None:
        if self.system.desk.kept and not self._retrying:
            self._retrying = True
            self.tasks.start_soon(self._wake_until_stored)

    async def _wake_until_stored(self) -> None:
        while self.system.desk.kept:
            await anyio.sleep(_RETRY_SECONDS)
            if not self.mailbox.in_hand and not self.mailbox.queued:
                self.mailbox.send(Wake())
        self._retrying = False
