"""Trying the router without calling anything: one prompt, or recorded requests."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from datetime import date
from functools import cache, partial
from typing import Any

from ..actors.quota.holds import hold_for
from ..actors.quota.obstacles import get_round
from ..actors.router.decide import Moment, decide
from ..actors.router.table import Table
from ..config_file import load_config
from ..protocol import edits
from ..protocol.catalogue import Catalogue
from ..protocol.circuits import Circuits
from ..protocol.credits import NANOS, Day
from ..protocol.decision import CandidateSet
from ..protocol.errors import Refusal
from ..protocol.limits import Balance, Hold, NoRoom, Rate, Tally, TooFast, counted_toward
from ..protocol.messages import Admit, Classified, Classify, Proposal
from ..protocol.policy import Policy
from ..protocol.records import SessionState
from ..protocol.values import AUTO, Classification, Prompt, estimate_tokens, text_size
from ..storage import accounts, queries
from ..storage.listings import Days
from ..storage.sql import Db
from .access import READ, Service, invalid, needs
from .windows import check_ids, check_limit, days_of

REPLAYED, MAX_REPLAYED = 100_000, 1_000_000
_LISTED_USERS = 50
_NO_REPLY: Any = None


def _asking(
    user: str,
    groups: str,
    prompt: Prompt,
    context: int,
    model: str,
    output: int | None = None,
    reach: frozenset[str] | None = None,
) -> Admit:
    session = SessionState("trial", user, 1, "auto", None, 1, "trial", claimed_groups=groups)
    return Admit(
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
        output,
        reach,
        None,
        None,
        0,
        None,
    )


def _trial(
    admit: Admit,
    kind: Classification,
    table: Table,
    moment: Moment,
    take: Callable[[Hold], NoRoom | TooFast | None],
) -> tuple[Proposal, Hold | None]:
    """The router's and the quota actor's own steps, in turn. `take` stands in for the ledger."""
    way: Admit | Refusal = admit
    while True:
        admit = way if isinstance(way, Admit) else admit
        proposal = decide(
            Classified(admit, kind, way if isinstance(way, Refusal) else None), table, moment
        )
        if proposal.refusal is not None:
            return proposal, None
        if (stop := take(hold := hold_for(proposal))) is None:
            return proposal, hold
        way = get_round(proposal, stop)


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
        admit = _asking(user, "", asked, estimate_tokens(text_size(prompt)), model)

        def run(db: Db) -> Proposal:
            def take(hold: Hold) -> NoRoom | TooFast | None:
                tally = accounts.load(db, [hold])  # as it would be once the calls in flight end
                tally.balances = {a: b._replace(held=0) for a, b in tally.balances.items()}
                return tally.admit(hold, now)

            return _trial(admit, kind, table, moment, take)[0]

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
    table, before, after = Table(policy, policy, catalogue), _Side(), _Side()
    moments = cache(lambda day: Moment.of(0, day, Circuits(), 0, table))
    refused: Counter[tuple[str, str]] = Counter()
    tally = Tally(defaultdict(Balance), defaultdict(Rate))
    for *account, nanos in queries.granted(db):
        tally.balances[account[0], account[1], account[2]] = Balance(granted=nanos)
    for user, day, spent in queries.spent_before(db, days.since):
        tally.settle(Hold(table.limits(user, "", day).budgets, 0), round(spent), 0, 0)
    # A claim is known only where it put the request in a group that had a budget.
    groups = cache(
        lambda labels: "\t".join(
            n for k, n, _ in counted_toward(labels, "", days.since) if k == "group"
        )
    )
    prompts = cache(lambda images, tools: Prompt(images=bool(images), tools=bool(tools)))

    @cache
    def reach_of(digest: str) -> frozenset[str] | None:
        """A provider that the caller could not reach then stays out of reach."""
        ranking = CandidateSet.load(digest, queries.candidate_set(db, digest)).ranking
        out = {e.route for e in ranking.exclusions if e.reason == "not_active_provider"}
        return frozenset(table.models) - out if out else None

    rows: Iterator[Any] = queries.completed_requests(db, days, limit + 1)
    for _, row in zip(range(limit), rows, strict=False):
        (
            day,
            now,
            user,
            labels,
            route,
            nanos,
            quality,
            counts,
            manual,
            images,
            tools,
            context,
            digest,
            *kind,
        ) = row
        before.add(route, nanos, quality)
        admit = _asking(
            user,
            groups(labels),
            prompts(images, tools),
            context,
            route if manual else AUTO,
            counts[1] or 1,
            reach_of(digest),
        )
        proposal, hold = _trial(
            admit, Classification(*kind), table, moments(day), partial(tally.admit, now=now)
        )
        decision = proposal.decision
        if hold is None:
            refused[user, decision.error_code or ""] += 1
            continue
        counts[1] = min(counts[1], decision.max_output_tokens or counts[1])
        nanos = decision.cost(counts)
        tally.settle(hold, nanos, sum(counts), now)
        after.add(decision.route_id or "", nanos, decision.quality)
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
