"""The router actor: filters, strategies and the decision record."""

from functools import lru_cache, partial

from attrs import evolve

from ...protocol.messages import ToRouter
from ...protocol.quota.prices import Day
from ..runtime.actor import Actor
from ..system import System
from .advice import advise, needs_advice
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
        self._day = Day("", 0, 0)
        self._timezone = ""
        extensions = system.extensions
        self._advised = extensions.strategy is not None or extensions.quality is not None

    async def process(self, *, suspect: bool) -> None:
        self._moment = None
        await super().process(suspect=suspect)

    def handle(self, message: ToRouter) -> None:
        moment = self._moment or self._look()
        table, retry = self._table, message.admit.retry
        if retry is not None:
            table = self._tables(table.policy, retry.policy, self.system.catalogue)
        if self._advised and needs_advice(message, table):
            return self.later(message, partial(self._take_advice, message, table, moment))
        proposal = decide(message, table, moment)
        if proposal.refusal is None:
            return self.system.quota.send(proposal)
        return self.system.writer.send(proposal)

    async def _take_advice(self, message: ToRouter, table: Table, moment: Moment) -> None:
        """The request is then filtered again, so that slow advice cannot revive a route."""
        advice = await advise(self.system, message, table, moment)
        self.mailbox.send(evolve(message, advice=advice))

    def _look(self) -> Moment:
        """Read the snapshots and the clock, once for the batch."""
        system = self.system
        policy, now = system.ledger.policy, system.clock.now()
        self._table = self._tables(policy, policy, system.catalogue)
        timezone = policy.rules.credits.timezone
        if timezone != self._timezone or not self._day.start <= now < self._day.end:
            self._day, self._timezone = Day.around(now, timezone), timezone
        steady = system.clock.steady() if system.circuits.troubled else 0
        self._moment = Moment.of(now, self._day.name, system.circuits, steady, self._table)
        return self._moment
