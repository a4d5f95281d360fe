"""The router actor: filters, strategies and the decision record."""

from functools import lru_cache

from ...protocol.credits import Period
from ...protocol.messages import ToRouter
from ..actor import Actor
from ..system import System
from .decide import Moment, decide
from .table import Table


class Router(Actor[ToRouter]):
    name = "router"

    _table: Table
    _moment: Moment | None

    def __init__(self, system: System) -> None:
        super().__init__(system)
        # Besides the newest revision, a few older ones for the requests that began under them.
        self._tables = lru_cache(8)(Table)
        self._period = Period("", 0, 0)
        self._timezone = ""

    async def process(self, *, suspect: bool) -> None:
        self._moment = None
        await super().process(suspect=suspect)

    def handle(self, message: ToRouter) -> None:
        moment = self._moment or self._look()
        table, retry = self._table, message.admit.retry
        if retry is not None:
            table = self._tables(table.policy, retry.policy)
        proposal = decide(message, table, moment)
        if proposal.refusal is None:
            self.system.quota.send(proposal)
        else:
            self.system.writer.send(proposal)

    def _look(self) -> Moment:
        """Read the snapshots and the clock, once for the batch."""
        system = self.system
        policy, now = system.ledger.policy, system.clock.now()
        self._table = self._tables(policy, policy)
        timezone = policy.rules.credits.timezone
        if timezone != self._timezone or not self._period.start <= now < self._period.end:
            self._period, self._timezone = Period.around(now, timezone), timezone
        steady = system.clock.steady() if system.circuits.troubled else 0
        self._moment = Moment.of(now, self._period.name, system.circuits, steady, self._table)
        return self._moment
