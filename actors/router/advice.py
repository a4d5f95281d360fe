"""Asking the extensions for scores and a ranking."""

from collections.abc import Mapping, Sequence

from attrs import evolve

from ...protocol.decision import Candidate
from ...protocol.errors import Code, Refusal
from ...protocol.host import RoutingContext
from ...protocol.messages import Advice, Classified
from ...protocol.values import plain_number
from ..system import System
from .decide import Moment, plan_for
from .recovery import may_fall_back
from .table import Scores, Table

_FAILED = Code.GOVERNOR_UNAVAILABLE


def needs_advice(request: Classified, table: Table) -> bool:
    admit, pricing = request.admit, table.pricing
    if request.advice or request.refusal or (admit.retry and admit.retry.give_up):
        return False
    if admit.mode(pricing) != "manual":
        return True
    return admit.retry is not None and may_fall_back(pricing.rules.fallback, manual=True)


async def advise(system: System, request: Classified, table: Table, moment: Moment) -> Advice:
    ask, kind, session = system.callbacks.ask, request.classification, request.admit.session
    provider, strategy = system.extensions.quality, system.extensions.strategy
    scores: Scores = ()
    if provider is not None:
        scores = await ask(
            "the quality provider", _FAILED, _checked_scores, provider.quality, kind.task_type
        )
    if strategy is None:
        return Advice(scores)

    everything = Advice(scores, tuple(sorted(table.models)))
    plan = plan_for(
        evolve(request, advice=everything), request.admit.mode(table.pricing), table, moment
    )
    if isinstance(plan, Refusal) or not plan.candidates:
        return everything
    offered = plan.candidates

    def checked_order(ranking: Sequence[Candidate]) -> tuple[str, ...]:
        chosen = list(ranking)
        if any(offered[candidate.route] != candidate for candidate in chosen):
            raise ValueError("a strategy only ranks the candidates that it was given")
        return tuple(dict.fromkeys(candidate.route for candidate in chosen))

    context = RoutingContext(session.user_id, session.id, kind)
    candidates = tuple(offered.values())
    order = await ask("the strategy", _FAILED, checked_order, strategy.rank, candidates, context)
    return Advice(scores, order)


def _checked_scores(scores: Mapping[str, float]) -> Scores:
    if not all(type(route) is str and 0 <= score <= 100 for route, score in scores.items()):
        raise ValueError("a score is from 0 to 100")
    return tuple((route, plain_number(score)) for route, score in scores.items())
