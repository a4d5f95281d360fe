"""The routing table and the routes' availability, as they are now."""

from functools import lru_cache

from ...protocol.circuits import Circuits
from ...protocol.config.catalogue import Catalogue
from ...protocol.config.policy import Policy
from ...protocol.errors import Refusal
from ...protocol.quota.periods import Day
from ...protocol.request import AttemptRequest, Findings
from ...protocol.snapshot import Snapshot
from ..runtime.clock import Clock
from .decide import Moment, plan_for
from .table import Table


class Tables:
    """It only reads snapshots and caches what follows from them, so anyone may use it."""

    def __init__(
        self,
        *,
        policy: Snapshot[Policy],
        catalogue: Snapshot[Catalogue],
        circuits: Snapshot[Circuits],
        clock: Clock,
    ) -> None:
        self._policy, self._catalogue, self._circuits = policy, catalogue, circuits
        self._clock = clock
        # Besides the newest revision, a few older ones for the requests that began under them.
        self._tables = lru_cache(8)(Table)
        self._day, self._timezone = Day("", 0, 0), ""

    def look(self) -> tuple[Table, Moment]:
        policy, circuits, now = self._policy.current, self._circuits.current, self._clock.now()
        table = self._tables(policy, policy, self._catalogue.current)
        timezone = policy.rules.credits.timezone
        if timezone != self._timezone or not self._day.start <= now < self._day.end:
            self._day, self._timezone = Day.around(now, timezone), timezone
        steady = self._clock.steady() if circuits.troubled else 0
        moment = Moment.of(table, now=now, day=self._day.name, circuits=circuits, steady=steady)
        return table, moment

    def priced_by(self, pricing: Policy, table: Table) -> Table:
        return self._tables(table.policy, pricing, table.catalogue)

    def has_route(self, request: AttemptRequest, findings: Findings) -> bool:
        """Whether the router would find one for it now."""
        table, moment = self.look()
        if request.retry is not None:
            table = self.priced_by(request.retry.policy, table)
        plan = plan_for(request, findings, table, moment)
        return not isinstance(plan, Refusal) and plan.best is not None
