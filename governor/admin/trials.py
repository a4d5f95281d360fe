"""Trying the router without calling anything: one prompt, or recorded requests."""

from collections.abc import Mapping
from datetime import date
from functools import partial
from typing import Any

from ..actors.router.decide import Moment
from ..actors.router.table import Table
from ..protocol.config import edits
from ..protocol.request import AttemptRequest, Findings
from ..protocol.values import AUTO, Prompt
from ..storage.tables import balances
from .access import READ, Service, invalid, needs
from .config_file import load_config
from .replay import TRIAL, replay, trial, trial_session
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
        kind, now = await system.classify(asked), system.clock.now()
        table, day = Table(policy, policy, system.catalogue.current), policy.day(now)
        moment = Moment.of(
            table, now=now, day=day, circuits=system.circuits.current, steady=system.clock.steady()
        )
        session = trial_session(user or system.settings.identity.local_user_id)
        limits = {table.limits(session.user_id, (), day, route) for route in (None, *table.models)}
        tally = await self._read(balances.load_tally, list(limits))
        # As it will be once the calls in flight have ended.
        tally.balances = {key: balance._replace(held=0) for key, balance in tally.balances.items()}
        request = AttemptRequest(id=TRIAL, prompt=asked, context_tokens=asked.size, model=model)
        take = partial(tally.admit, now=now)
        proposal, _ = trial(request, Findings(session, kind), table, moment, take)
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
        catalogue = self._system.catalogue.current
        days = days_of(since, until, proposed, self._system.clock.now())
        if config is not None:
            proposed = edits.replace(load_config(config).policy)(proposed)
        proposed = edits.patch(patch or {}, catalogue)(proposed)
        await self._audit_read("whatif", f"{days.since} to {days.until}", needs_totals=True)
        return await replay(
            self._system.reader,
            current=current,
            proposed=proposed,
            catalogue=catalogue,
            days=days,
            limit=limit,
        )
