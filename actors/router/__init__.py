"""The router actor: filters, strategies and the decision record."""

from functools import partial

from ...protocol.circuits import Circuits as Circuits
from ...protocol.config.catalogue import Catalogue as Catalogue
from ...protocol.config.policy import Policy as Policy
from ...protocol.host import Extensions
from ...protocol.messages import Admit, Close, Proposed, Sender
from ...protocol.quota.periods import Day as Day
from ...protocol.snapshot import Snapshot as Snapshot
from ..runtime.actor import Stage
from ..runtime.callbacks import Callbacks
from ..runtime.clock import Clock as Clock
from ..runtime.mailbox import Mailbox
from .advice import Advisers
from .decide import Moment, decide
from .table import Table
from .tables import Tables

ToRouter = Admit | Close


class Router(Stage[ToRouter]):
    name = "router"

    def __init__(
        self,
        mailbox: Mailbox[ToRouter],
        *,
        quota: Sender[Proposed | Close],
        writer: Sender[Proposed],
        tables: Tables,
        extensions: Extensions,
        callbacks: Callbacks,
    ) -> None:
        super().__init__(mailbox, quota)
        self._quota, self._writer, self._tables = quota, writer, tables
        is_advised = extensions.strategy is not None or extensions.quality is not None
        self._advisers = Advisers(extensions, callbacks) if is_advised else None
        self._view: tuple[Table, Moment] | None = None

    def process(self) -> None:
        self._view = None
        super().process()

    def handle(self, message: ToRouter) -> None:
        assert isinstance(message, Admit)
        table, moment = self._view = self._view or self._tables.look()
        if (retry := message.request.retry) is not None:
            table = self._tables.priced_by(retry.policy, table)
        if self._advisers is not None and self._advisers.are_needed(message, table):
            work = partial(self._take_advice, self._advisers, message, table, moment)
            return self.later(message, work, router=self.mailbox)
        proposal = decide(message.request, message.findings, table, moment)
        recipient = self._quota if proposal.refusal is None else self._writer
        return recipient.send(Proposed(message, proposal))

    async def _take_advice(
        self, advisers: Advisers, message: Admit, table: Table, moment: Moment
    ) -> None:
        """The request is then filtered again, so that slow advice cannot revive a route."""
        advice = await advisers.advise(message, table, moment)
        self.mailbox.send(message.knowing(message.findings._replace(advice=advice)))
