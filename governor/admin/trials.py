"""Trying the router without calling anything: one prompt, or recorded requests."""

from collections.abc import Mapping
from datetime import date
from typing import Any

from ..actors.router.decide import Moment
from ..actors.router.table import Table
from ..protocol.config import edits
from ..protocol.messages import Proposal
from ..protocol.quota.limits import Hold
from ..protocol.quota.tally import NoRoom, TooFast
from ..protocol.values import AUTO, Prompt
from ..storage.backends.sql import Db
from ..storage.tables import accounts
from .access import READ, Service, invalid, needs
from .config_file import load_config
from .replay import asking, replay, trial
from .windows import check_ids, check_limit, days_of

REPLAYED, MAX_REPLAYED = 100_000, 1_000_000


class TrialMethods(Service):
    @needs(READ)
    async def route(
        self,
        prompt: str,
        *,
        user: str | None = None,
        model: str = AUTO,
        images: bool = False,
        tools: bool = False,
    ) -> dict[str, Any]:
        """Where a prompt would go now, and why. Nothing is called, charged or stored."""
        check_ids(user=user, model=model)
        system, policy = self._system, await self._policy()
        asked = Prompt(prompt, images=images, tools=tools)
        kind, now = await self._runtime.classify(asked), system.clock.now()
        table = Table(policy, policy, system.catalogue)
        moment = Moment.of(now, policy.day(now), system.circuits, system.clock.steady(), table)
        user = user or system.settings.identity.local_user_id
        admit = asking(user, "", asked, asked.size, model)

        def run(db: Db) -> Proposal:
            def take(hold: Hold) -> NoRoom | TooFast | None:
                tally = accounts.load(db, [hold])  # as it would be once the calls in flight end
                tally.balances = {a: b._replace(held=0) for a, b in tally.balances.items()}
                return tally.admit(hold, now)

            return trial(admit, kind, table, moment, take)[0]

        proposal = await self._runtime.read(run)
        return {
            "decision": proposal.decision,
            "refusal": proposal.refusal and proposal.refusal.message,
        }

    @needs(READ)
    async def whatif(
        self,
        *,
        patch: Mapping[str, Any] | None = None,
        config: Mapping[str, Any] | None = None,
        since: str | date | None = None,
        until: str | date | None = None,
        limit: int = REPLAYED,
    ) -> dict[str, Any]:
        """Estimate a period's completed requests under another policy. Nothing is changed.

        `config` replaces the policy, and `patch` is merged into it.
        """
        check_limit(limit, MAX_REPLAYED)
        if patch is None and config is None:
            raise invalid("give a patch or a config to try")
        current = proposed = await self._policy()
        catalogue = self._system.catalogue
        days = days_of(since, until, proposed, self._system.clock.now())
        if config is not None:
            proposed = edits.replace(load_config(config).policy)(proposed)
        proposed = edits.patch(patch or {}, catalogue)(proposed)
        await self._note("whatif", f"{days.since} to {days.until}")
        return await self._runtime.read(
            lambda db: replay(db, current, proposed, catalogue, days, limit)
        )
