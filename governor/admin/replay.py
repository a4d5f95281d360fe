"""Running requests through the real router and limits, with nothing called or stored."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from ..actors.quota.holds import hold_for
from ..actors.quota.obstacles import get_round
from ..actors.router.decide import Moment, decide
from ..actors.router.table import Table
from ..protocol.circuits import Circuits
from ..protocol.config.catalogue import Catalogue, ModelInfo
from ..protocol.config.policy import Policy
from ..protocol.config.routes import is_within, split_route
from ..protocol.decision import Candidate, CandidateSet, Exclusion
from ..protocol.errors import Refusal
from ..protocol.messages import Admit, Classified, Proposal
from ..protocol.quota.limits import Balance, Hold, counted_toward
from ..protocol.quota.prices import NANOS
from ..protocol.quota.tally import NoRoom, Rate, Tally, TooFast
from ..protocol.records import SessionState
from ..protocol.values import AUTO, Classification, Prompt
from ..storage.backends.sql import Db
from ..storage.reports import queries
from ..storage.reports.listings import Days

_LISTED_USERS = 50
_NO_REPLY: Any = None


def asking(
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
        reply=_NO_REPLY,
        request_id="trial",
        index=0,
        session=session,
        previous=None,
        resumed=False,
        turn=1,
        step=1,
        prompt=prompt,
        context_tokens=context,
        model=model,
        max_output_tokens=output,
        providers=reach,
        errand=None,
        complete=None,
        began=0,
        retry=None,
    )


def trial(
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


def replay(
    db: Db, current: Policy, policy: Policy, catalogue: Catalogue, days: Days, limit: int
) -> dict[str, Any]:
    days = days._replace(since=max(days.since, queries.first_whole_day(db)))
    # A route that was used and is in no policy came from a harness's catalogue.
    unlisted = queries.routes_used(db, days) - current.models.keys()
    recorded = {route: ModelInfo(split_route(route)[1]) for route in unlisted}
    catalogue = Catalogue(catalogue.providers, {**recorded, **catalogue.models})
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
        known: tuple[Candidate | Exclusion, ...] = ranking.candidates + ranking.exclusions
        reached = {split_route(each.route)[0] for each in known if each.route not in out}
        closed = out | ({split_route(route)[0] for route in out} - reached)
        return frozenset(r for r in table.models if not is_within(r, closed)) if out else None

    rows: Iterator[Any] = queries.completed_requests(db, days, limit + 1)
    for _, row in zip(range(limit), rows, strict=False):
        day, now, user, labels, route, nanos, quality, counts, *asked = row
        manual, images, tools, context, digest, *kind = asked
        before.add(route, nanos, quality)
        admit = asking(
            user,
            groups(labels),
            prompts(images, tools),
            context,
            route if manual else AUTO,
            counts[1] or 1,
            reach_of(digest),
        )
        proposal, hold = trial(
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
