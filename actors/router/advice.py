"""Asking the extensions for scores and a ranking."""

from collections.abc import Mapping, Sequence

from ...protocol.decision import Candidate
from ...protocol.errors import Code, Refusal
from ...protocol.host import Extensions, RoutingContext
from ...protocol.messages import Admit
from ...protocol.request import Advice
from ...protocol.values import plain_number
from ..runtime.callbacks import Callbacks
from .decide import Moment, classification_of, plan_for
from .table import Scores, Table

_FAILED = Code.GOVERNOR_UNAVAILABLE


class Advisers:
    def __init__(self, extensions: Extensions, callbacks: Callbacks) -> None:
        self._quality, self._strategy = extensions.quality, extensions.strategy
        self._ask = callbacks.ask

    def are_needed(self, admit: Admit, table: Table) -> bool:
        """Only where the governor has a route to choose."""
        findings, retry = admit.findings, admit.request.retry
        if findings.advice or findings.refusal or (retry and retry.give_up):
            return False
        mode = admit.request.mode(findings.session, table.pricing)
        falls_back = retry is not None and table.pricing.rules.fallback.applies_to(mode)
        return mode != "manual" or falls_back

    async def advise(self, admit: Admit, table: Table, moment: Moment) -> Advice:
        request, findings = admit.request, admit.findings
        kind, session = classification_of(request, findings), findings.session
        scores: Scores = ()
        if self._quality is not None:
            who, quality = "the quality provider", self._quality.quality
            scores = await self._ask(who, _FAILED, _checked_scores, quality, kind.task_type)
        if self._strategy is None:
            return Advice(scores)

        everything = Advice(scores, tuple(sorted(table.models)))
        plan = plan_for(request, findings._replace(advice=everything), table, moment)
        if isinstance(plan, Refusal) or not plan.candidates:
            return everything
        offered = plan.candidates

        def checked_order(ranking: Sequence[Candidate]) -> tuple[str, ...]:
            chosen = list(ranking)
            if any(offered[candidate.route] != candidate for candidate in chosen):
                raise ValueError("a strategy only ranks the candidates that it was given")
            return tuple(dict.fromkeys(candidate.route for candidate in chosen))

        arguments = tuple(offered.values()), RoutingContext(session.user_id, session.id, kind)
        rank = self._strategy.rank
        return Advice(
            scores, await self._ask("the strategy", _FAILED, checked_order, rank, *arguments)
        )


def _checked_scores(scores: Mapping[str, float]) -> Scores:
    if not all(type(route) is str and 0 <= score <= 100 for route, score in scores.items()):
        raise ValueError("a score is from 0 to 100")
    return tuple((route, plain_number(score)) for route, score in scores.items())
