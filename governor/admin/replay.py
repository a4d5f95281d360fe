"""Running requests through the real router and limits, with nothing called or stored."""

from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import cache, partial
from typing import Any

from anyio.lowlevel import checkpoint

from ..actors.router.decide import Moment, decide
from ..actors.router.table import Table
from ..protocol.circuits import Circuits
from ..protocol.config.catalogue import Catalogue, ModelInfo
from ..protocol.config.policy import Policy
from ..protocol.config.routes import is_within, split_route
from ..protocol.decision import Candidate, Exclusion, Ranking
from ..protocol.quota.accounts import Balance
from ..protocol.quota.holds import Hold, hold_for
from ..protocol.quota.prices import NANOS
from ..protocol.quota.stops import after_stop
from ..protocol.quota.tally import Rate, Stop, Tally
from ..protocol.request import AttemptRequest, Findings, Proposal
from ..protocol.sessions import SessionState
from ..protocol.values import AUTO, Prompt
from ..storage.client import Ledger
from ..storage.reports import history
from ..storage.reports.history import PastRequest, Position
from ..storage.reports.listings import Days
from ..storage.tables import balances, decisions

TRIAL = "trial"  # in place of a request's id and a session's

_LISTED_USERS = 50
_REQUESTS_FOR_A_TURN = 32  # of the host's loop


def trial_session(user: str, groups: tuple[str, ...] = ()) -> SessionState:
    return SessionState(
        id=TRIAL,
        user_id=user,
        revision=1,
        family=TRIAL,
        selection_mode="auto",
        claimed_groups=groups,
    )


def trial(
    request: AttemptRequest,
    findings: Findings,
    table: Table,
    moment: Moment,
    take: Callable[[Hold], Stop | None],
) -> tuple[Proposal, Hold | None]:
    """The router's and the quota actor's own steps, in turn. `take` stands in for the ledger."""
    while True:
        proposal = decide(request, findings, table, moment)
        if proposal.refusal is not None:
            return proposal, None
        if (stop := take(hold := hold_for(proposal))) is None:
            return proposal, hold
        findings = after_stop(proposal, stop)


class _Totals:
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


class _Replay:
    def __init__(self, table: Table, tally: Tally) -> None:
        self._table, self._tally = table, tally
        self.before, self.after = _Totals(), _Totals()
        self.refused: Counter[tuple[str, str]] = Counter()  # by user and code
        self._moments = cache(
            lambda day: Moment.of(table, now=0, day=day, circuits=Circuits(), steady=0)
        )
        self._prompts = cache(lambda images, tools: Prompt(images=images, tools=tools))
        self._sessions = cache(trial_session)

    def run(self, past: PastRequest, reach: frozenset[str] | None) -> None:
        self.before.add(past.route, past.nanos, past.quality)
        input_tokens, output_tokens, *cached = past.counts
        request = AttemptRequest(
            id=TRIAL,
            prompt=self._prompts(past.images, past.tools),
            context_tokens=past.context_tokens,
            model=past.route if past.is_manual else AUTO,
            max_output_tokens=output_tokens or 1,
            providers=reach,
        )
        findings = Findings(self._sessions(past.user, past.groups), past.classification)
        take = partial(self._tally.admit, now=past.created_at)
        proposal, hold = trial(request, findings, self._table, self._moments(past.day), take)
        decision = proposal.decision
        if hold is None:
            self.refused[past.user, decision.error_code or ""] += 1
            return
        output_tokens = min(output_tokens, decision.max_output_tokens or output_tokens)
        counts = input_tokens, output_tokens, *cached
        nanos = decision.cost(counts)
        self._tally.settle(hold, nanos, sum(counts), past.created_at)
        self.after.add(decision.route_id or "", nanos, decision.quality)


async def replay(
    ledger: Ledger,
    *,
    current: Policy,
    proposed: Policy,
    catalogue: Catalogue,
    days: Days,
    limit: int,
) -> dict[str, Any]:
    days = days._replace(since=max(days.since, await ledger.read(history.first_whole_day)))
    # A route that was used and is in no policy came from a harness's catalogue.
    unlisted = set(await ledger.read(history.routes_used, days)) - current.models.keys()
    recorded = {route: ModelInfo(split_route(route)[1]) for route in unlisted}
    table = Table(
        proposed, proposed, Catalogue(catalogue.providers, {**recorded, **catalogue.models})
    )
    run = _Replay(table, await _tally_before(ledger, table, days.since))

    reaches: dict[str, frozenset[str] | None] = {}
    stopped_early = False
    requests = _completed_requests(ledger, days)
    async with aclosing(requests):
        async for past in requests:
            if stopped_early := run.before.requests.total() >= limit:
                break
            if (digest := past.candidate_set) not in reaches:
                reaches[digest] = _reach(await ledger.read(decisions.ranking, digest), table)
            run.run(past, reaches[digest])
    return {
        "estimate": True,
        "since": days.since,
        "until": days.until,
        "stopped_early": stopped_early,
        "before": run.before.summary(),
        "after": run.after.summary(),
        "refused_requests": run.refused.total(),
        "refused": [
            {"user_id": user, "code": code, "requests": count}
            for (user, code), count in run.refused.most_common(_LISTED_USERS)
        ],
    }


async def _tally_before(ledger: Ledger, table: Table, since: str) -> Tally:
    """With the adjustments, and what was spent earlier in the same periods."""
    tally = Tally(defaultdict(Balance, await ledger.read(balances.granted)), defaultdict(Rate))
    for day, spending in (await ledger.read(history.spent_before, since)).items():
        for user, nanos in spending:
            tally.settle(Hold(table.limits(user, (), day), 0), nanos, 0, 0, released=True)
        await checkpoint()
    return tally


async def _completed_requests(ledger: Ledger, days: Days) -> AsyncGenerator[PastRequest]:
    position = Position(days.since) if days.since <= days.until else None
    while position is not None:
        page = await ledger.read(history.completed_requests, position, days.until)
        for number, past in enumerate(page.requests):
            if not number % _REQUESTS_FOR_A_TURN:
                await checkpoint()
            yield past
        position = page.following


def _reach(ranking: Ranking, table: Table) -> frozenset[str] | None:
    """A provider that the caller could not reach then stays out of reach."""
    out = {each.route for each in ranking.exclusions if each.reason == "not_active_provider"}
    known: tuple[Candidate | Exclusion, ...] = ranking.candidates + ranking.exclusions
    reached = {split_route(each.route)[0] for each in known if each.route not in out}
    closed = out | ({split_route(route)[0] for route in out} - reached)
    return frozenset(r for r in table.models if not is_within(r, closed)) if out else None
