"""Ranking the routes that passed the filter."""

from collections.abc import Sequence
from typing import NamedTuple

from ...protocol.config.policy import Rules
from ...protocol.decision import Candidate, Exclusion
from ...protocol.values import Classification


class Goal(NamedTuple):
    strategy: str
    minimum_quality: float | None = None
    order: tuple[str, ...] | None = None  # a custom strategy's ranking


class Ranked(NamedTuple):
    goal: Goal  # the one that was in effect
    candidates: list[Candidate]
    exclusions: list[Exclusion]


MANUAL = Goal("manual")
QUALITY_FIRST = Goal("quality_first")


def goal_of(mode: str, classification: Classification, rules: Rules) -> Goal:
    if mode == "credit_first":
        return Goal(mode, rules.routing.credit_first.minimum_quality)
    if mode == "auto" and classification.confidence >= rules.auto.confidence_threshold:
        return Goal(
            "credit_first", getattr(rules.auto.quality_threshold, classification.complexity)
        )
    return QUALITY_FIRST


def rank(goal: Goal, eligible: Sequence[Candidate], rules: Rules) -> Ranked:
    if goal == MANUAL:
        return Ranked(goal, list(eligible), [])
    candidates, exclusions = [], []
    places = {route: place for place, route in enumerate(goal.order or ())}
    for candidate in eligible:
        if candidate.quality is None:
            exclusions.append(Exclusion(candidate.route, "quality_missing"))
        elif candidate.quality < (goal.minimum_quality or 0):
            exclusions.append(Exclusion(candidate.route, "below_minimum_quality"))
        elif goal.order is not None and candidate.route not in places:
            exclusions.append(Exclusion(candidate.route, "declined_by_strategy"))
        else:
            candidates.append(candidate)
    if goal.order is not None:
        candidates.sort(key=lambda c: places[c.route])
    elif goal.strategy == "quality_first":
        candidates.sort(key=lambda c: (-(c.quality or 0), c.multiplier_ppm, c.route))
    elif candidates or not exclusions or rules.routing.credit_first.on_no_match == "none":
        candidates.sort(key=lambda c: (c.multiplier_ppm, -(c.quality or 0), c.route))
    else:
        return rank(QUALITY_FIRST, eligible, rules)
    return Ranked(goal, candidates, exclusions)
