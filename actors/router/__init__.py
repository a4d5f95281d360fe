"""The router actor: filters, strategies and the decision record."""

from functools import lru_cache, partial

from ...protocol.circuits import Circuits
from ...protocol.config.catalogue import Catalogue
from ...protocol.config.policy import Policy
from ...protocol.host import Extensions
from ...protocol.messages import Admit, Close, Proposed, Sender
from ...protocol.quota.periods import Day
from ...protocol.snapshot import Snapshot
from ..runtime.actor import Stage
from ..runtime.callbacks import Callbacks
from ..runtime.clock import Clock
from ..runtime.mailbox import Mailbox
from .advice import Advisers
from .decide import Moment, decide
from .table import Table

ToRouter = Admit | Close


class Router(Stage[ToRouter]):
    name = "router"

    def __init__(
        self,
        mailbox: Mailbox[ToRouter],
        *,
        quota: Sender[Proposed | Close],
        writer: Sender[Proposed],
        policy: Snapshot[Policy],
        catalogue: Snapshot[Catalogue],
        circuits: Snapshot[Circuits],
        extensions: Extensions,
        callbacks: Callbacks,
        clock: Clock,
    ) -> None:
        super().__init__(mailbox, quota)
        self._quota, self._writer, self._clock = quota, writer, clock
        self._policy, self._catalogue, self._circuits = policy, catalogue, circuits
        is_advised = extensions.strategy is not None or extensions.quality is not None
        self._advisers = Advisers(extensions, callbacks) if is_advised else None
        # Besides the newest revision, a few older ones for the requests that began under them.
        self._tables = lru_cache(8)(Table)
        self._day, self._timezone = Day("", 0, 0), ""
        self._view: tuple[Table, Moment] | None = None

    def process(self) -> None:
        self._view = None
        super().process()

    def handle(self, message: ToRouter) -> None:
        assert isinstance(message, Admit)
        table, moment = self._view = self._view or self._look()
        if (retry := message.request.retry) is not None:
            table = self._tables(table.policy, retry.policy, table.catalogue)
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

    def _look(self) -> tuple[Table, Moment]:
        """Read the snapshots and the clock, once for the batch."""
        policy, circuits, now = self._policy.current, self._circuits.current, self._clock.now()
        table = self._tables(policy, policy, self._catalogue.current)
        timezone = policy.rules.credits.timezone
        if timezone != self._timezone or not self._day.start <= now < self._day.end:
            self._day, self._timezone = Day.around(now, timezone), timezone
        steady = self._clock.steady() if circuits.troubled else 0
        return table, Moment.of(
            table, now=now, day=self._day.name, circuits=circuits, steady=steady
        )
