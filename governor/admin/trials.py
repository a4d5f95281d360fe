"""Trying the router without calling anything: one prompt, or recorded requests."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import date
from functools import cache
from typing import Any

from ..actors.router.decide import Moment, decide
from ..actors.router.table import Table
from ..config_file import load_config
from ..protocol import edits
from ..protocol.catalogue import Catalogue
from ..protocol.circuits import Circuits
from ..protocol.credits import NANOS, Day, price
from ..protocol.decision import CandidateSet, Decision
from ..protocol.errors import Code, Refusal
from ..protocol.messages import Admit, Classified, Classify, Proposal
from ..protocol.policy import Policy
from ..protocol.records import SessionState
from ..protocol.values import AUTO, Classification, Prompt, estimate_tokens, text_size
from ..storage import queries
from ..storage.listings import Days
from ..storage.sql import Db
from .access import READ, Service, invalid, needs
from .windows import check_ids, check_limit, days_of

REPLAYED, MAX_REPLAYED = 100_000, 1_000_000
_LISTED_USERS = 50
_NO_REPLY: Any = None


def _trial(
    table: Table,
    moment: Moment,
    user: str,
    kind: Classification,
    prompt: Prompt,
    context: int,
    model: str,
    reach: frozenset[str] | None = None,
    refusal: Refusal | None = None,
) -> Proposal:
    session = SessionState("trial", user, 1, "auto", None, 1, "trial")
    admit = Admit(
        _NO_REPLY,
        "trial",
        0,
        session,
        None,
        False,
        1,
        1,
        prompt,
        context,
        model,
        None,
        reach,
        None,
        None,
        moment.now,
        None,
    )
    return decide(Classified(admit, kind, refusal), table, moment)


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
        user, asked = (
            user or system.settings.identity.local_user_id,
            Prompt(prompt, images=images, tools=tools),
        )
        answer = self._runtime.expect()  # type: ignore[var-annotated]
        system.classifier.send(Classify(answer, asked))
        kind, now = await answer.get(), system.clock.now()
        day, table = (
            Day.around(now, policy.rules.credits.timezone).name,
            Table(policy, policy, system.catalogue),
        )
        moment = Moment.of(now, day, system.circuits, system.clock.steady(), table)
        spent = await self._runtime.read(lambda db: queries.spent_nanos(db, user, day[:7]))
        broke = spent >= policy.limit_nanos(user)
        refusal = Refusal(Code.QUOTA_EXCEEDED, f"{user!r} has spent their quota") if broke else None
        proposal = _trial(
            table,
            moment,
            user,
            kind,
            asked,
            estimate_tokens(text_size(prompt)),
            model,
            None,
            refusal,
        )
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
        proposed = await self._policy()
        days = days_of(since, until, proposed, self._system.clock.now())
        if config is not None:
            proposed = edits.replace(load_config(config).policy)(proposed)
        proposed = edits.patch(patch or {})(proposed)
        await self._note("whatif", f"{days.since} to {days.until}")
        catalogue = self._system.catalogue
        return await self._runtime.read(lambda db: _replay(db, proposed, catalogue, days, limit))


class _Side:
    def __init__(self) -> None:
        self.requests: Counter[str] = Counter()
        self.nanos: Counter[str] = Counter()
        self.quality = self.scored = 0.0

    def add(self, route: str, nanos: int, quality: float | None) -> None:
        self.requests[route] += 1
        self.nanos[route] += nanos
        if quality is not None:
            self.quality, self.scored = self.quality + quality, self.scored + 1

    def summary(self) -> dict[str, Any]:
        return {
            "requests": self.requests.total(),
            "credits": self.nanos.total() / NANOS,
            "configured_quality": self.quality / self.scored if self.scored else None,
            "model_mix": dict(self.requests.most_common()),
        }


def _replay(db: Db, policy: Policy, catalogue: Catalogue, days: Days, limit: int) -> dict[str, Any]:
    table, rules = Table(policy, policy, catalogue), policy.rules
    moment = Moment.of(0, days.since, Circuits(), 0, table)
    before, after = _Side(), _Side()
    refused: Counter[tuple[str, str]] = Counter()
    spent = queries.spent_before(db, days.since)
    prompts = cache(lambda images, tools: Prompt(images=bool(images), tools=bool(tools)))

    @cache
    def reach_of(digest: str) -> frozenset[str] | None:
        """A provider that the caller could not reach then stays out of reach."""
        ranking = CandidateSet.load(digest, queries.candidate_set(db, digest)).ranking
        out = {e.route for e in ranking.exclusions if e.reason == "not_active_provider"}
        return frozenset(table.models) - out if out else None

    rows: Iterator[Any] = queries.completed_requests(db, days, limit + 1)
    for _, row in zip(range(limit), rows, strict=False):
        day, user, route, nanos, quality, tokens, manual, images, tools, context, digest, *kind = (
            row
        )
        before.add(route, nanos, quality)
        decision: Decision = _trial(
            table,
            moment,
            user,
            Classification(*kind),
            prompts(images, tools),
            context,
            route if manual else AUTO,
            reach_of(digest),
        ).decision
        account = user, day[:7]
        if decision.route_id is None or spent[account] >= policy.limit_nanos(user):
            refused[user, decision.error_code or Code.QUOTA_EXCEEDED.value] += 1
            continue
        nanos = price(tokens, decision.multiplier_ppm, rules.credits.tokens_per_credit)
        spent[account] += nanos
        after.add(decision.route_id, nanos, decision.quality)
    return {
        "estimate": True,
        "since": days.since,
        "until": days.until,
        "stopped_early": next(rows, None) is not None,
        "before": before.summary(),
        "after": after.summary(),
        "refused_requests": refused.total(),
        "refused": [
            {"user_id": user, "code": code, "requests": count}
            for (user, code), count in refused.most_common(_LISTED_USERS)
        ],
    }
