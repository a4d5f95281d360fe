"""Filter and ranking for one policy revision, worked out once for each kind of request."""

from bisect import bisect_left
from collections.abc import Mapping
from functools import lru_cache, partial

from attrs import evolve, frozen

from ...protocol.config.catalogue import Catalogue
from ...protocol.config.policy import ModelPolicy, Policy
from ...protocol.config.routes import RouteNames
from ...protocol.decision import Candidate, CandidateSet, Exclusion
from ...protocol.quota.accounts import Subject
from ...protocol.quota.limits import Limits
from ...protocol.values import TaskType
from .filters import Needs, allowed_routes, exclusion
from .strategies import MANUAL, QUALITY_FIRST, Goal, rank

# Plans times routes: the cache's memory does not grow with the number of models.
_CACHED_ENTRIES = 100_000
_CACHED_USERS = 10_000

Scores = tuple[tuple[str, float], ...]


@frozen(kw_only=True)
class Plan:
    goal: Goal
    candidates: Mapping[str, Candidate]  # by route, best first
    exclusions: tuple[Exclusion, ...]
    candidate_set: CandidateSet
    best: Candidate | None = None
    baseline: Candidate | None = None  # Quality First's choice
    last_resort: bool = False
    resting: tuple[str, ...] = ()  # with no candidate: those that only the breaker keeps out


class Table:
    """`policy` says who may use what now. `pricing` ranks and prices: a request that falls back
    keeps the revision that it began with."""

    def __init__(self, policy: Policy, pricing: Policy, catalogue: Catalogue) -> None:
        self.policy, self.pricing, self.catalogue = policy, pricing, catalogue
        self.models = catalogue.merge(policy.models)
        self.names = RouteNames(self.models, catalogue.providers)
        self._routes = sorted({*pricing.models, *catalogue.models})
        self._windows = sorted({m.context_window for m in self.models.values() if m.context_window})
        self._rated = {route for route, model in self.models.items() if model.rate_limits.any}
        self._limits = lru_cache(_CACHED_USERS)(self._find_limits)
        self.plan = lru_cache(_CACHED_ENTRIES // (len(self._routes) + 24))(self._plan)

    def limits(
        self, user: str, groups: tuple[str, ...], day: str, route: str | None = None
    ) -> Limits:
        return self._limits(user, groups, day, route if route in self._rated else None)

    def _find_limits(
        self, user: str, groups: tuple[str, ...], day: str, route: str | None
    ) -> Limits:
        limits = Limits.of(self.policy, user, groups, day)
        if route is None:
            return limits
        return limits.with_rate(Subject("route", route), self.models[route].rate_limits)

    def context_class(self, tokens: int) -> int:
        """The least context size that the same models are too small for."""
        too_small = bisect_left(self._windows, tokens)
        return self._windows[too_small - 1] + 1 if too_small else 0

    def _plan(
        self,
        goal: Goal,
        task: TaskType,
        only: str | None,
        needs: Needs,
        barred: frozenset[str],
        scores: Scores,
    ) -> Plan:
        rank_for = partial(self._rank, goal, task, only, dict(scores))
        plan = rank_for(needs)
        if plan.best is not None or not needs.open_routes:
            return plan
        probe = rank_for(needs._replace(open_routes=barred))
        if probe.best is not None:
            return evolve(probe, last_resort=True)
        rested = rank_for(needs._replace(open_routes=frozenset()))
        return evolve(plan, resting=tuple(rested.candidates))

    def _rank(
        self, goal: Goal, task: TaskType, only: str | None, scores: dict[str, float], needs: Needs
    ) -> Plan:
        allowed = allowed_routes(needs.allow, self.names)
        classifier = self.policy.rules.auto.llm_classifier.route
        eligible, exclusions = [], []
        for route in self._routes if only is None else [only]:
            # Only the classifier's route can be named without being listed.
            model = self.models.get(route, ModelPolicy() if route == only == classifier else None)
            active = model if self.catalogue.is_active(route) else None
            if reason := exclusion(route, active, needs, allowed):
                exclusions.append(Exclusion(route, reason))
            else:
                priced = self.pricing.models.get(route) or model or ModelPolicy()
                quality = scores.get(route, priced.quality.get(task))
                if quality is None and needs.images:  # an image is in the conversation
                    quality = priced.quality.get("vision")
                eligible.append(Candidate(route, quality, priced.ppm, priced.weights.ppm))
        rules = self.pricing.rules
        ranked = rank(goal, eligible, rules)
        baseline = ranked if goal == MANUAL else rank(QUALITY_FIRST, eligible, rules)
        exclusions += ranked.exclusions
        return Plan(
            goal=ranked.goal,
            candidates={candidate.route: candidate for candidate in ranked.candidates},
            exclusions=tuple(exclusions),
            candidate_set=CandidateSet.of(ranked.candidates, exclusions),
            best=next(iter(ranked.candidates), None),
            baseline=next(iter(baseline.candidates), None),
        )
