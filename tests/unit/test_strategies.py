"""Ranking the routes that passed the filter."""

import pytest

from llm_governor import Candidate, Classification
from llm_governor.actors.router.strategies import MANUAL, QUALITY_FIRST, Goal, goal_of, rank
from llm_governor.protocol.config.policy import CreditFirst, Routing, Rules

ELIGIBLE = [
    Candidate("p:unscored", None, 1),
    Candidate("p:weak", 70, 1),
    Candidate("q:twin", 90, 2),
    Candidate("p:twin", 90, 2),
    Candidate("p:fair", 85, 2),
    Candidate("p:dear", 90, 9),
]


def ranked(goal, rules=None):
    found = rank(goal, ELIGIBLE, rules or Rules())
    return [c.route for c in found.candidates], {e.route: e.reason for e in found.exclusions}


def test_quality_first_breaks_ties_by_price_and_then_by_name():
    assert ranked(QUALITY_FIRST) == (
        ["p:twin", "q:twin", "p:dear", "p:fair", "p:weak"],
        {"p:unscored": "quality_missing"},
    )


def test_credit_first_breaks_ties_by_quality_and_then_by_name():
    assert ranked(Goal("credit_first", 85)) == (
        ["p:twin", "q:twin", "p:fair", "p:dear"],
        {"p:unscored": "quality_missing", "p:weak": "below_minimum_quality"},
    )


def test_a_minimum_is_relaxed_only_if_the_policy_says_so():
    lenient = Rules(routing=Routing(credit_first=CreditFirst(on_no_match="quality_first")))
    assert ranked(Goal("credit_first", 99))[0] == []
    assert ranked(Goal("credit_first", 99), lenient) == ranked(QUALITY_FIRST)


def test_manual_needs_no_score():
    assert ranked(MANUAL) == ([candidate.route for candidate in ELIGIBLE], {})


def test_a_custom_order_cannot_bring_in_an_unscored_route():
    routes, reasons = ranked(Goal("custom", order=("p:unscored", "p:dear", "p:weak")))
    assert routes == ["p:dear", "p:weak"]
    assert reasons["p:twin"] == "declined_by_strategy"


@pytest.mark.parametrize(
    ("complexity", "confidence", "goal"),
    [
        ("low", 0.7, Goal("credit_first", 75)),
        ("high", 1, Goal("credit_first", 92)),
        ("low", 0.69, QUALITY_FIRST),
    ],
)
def test_auto_saves_only_when_it_is_sure(complexity, confidence, goal):
    assert goal_of("auto", Classification("coding", complexity, 0.5, confidence), Rules()) == goal
