"""The rules of every limit, with no ledger."""

from collections import defaultdict

import pytest

from llm_governor.protocol.config.policy import RateLimits
from llm_governor.protocol.config.schema import Place
from llm_governor.protocol.config.settings import parse_config
from llm_governor.protocol.quota.accounts import Account, Balance, Subject, accounts_of
from llm_governor.protocol.quota.holds import Hold
from llm_governor.protocol.quota.limits import BudgetLimit, Limits
from llm_governor.protocol.quota.periods import Period
from llm_governor.protocol.quota.prices import MAX_NANOS
from llm_governor.protocol.quota.tally import (
    NoRoom,
    Rate,
    Room,
    Tally,
    TaskExhausted,
    TooFast,
    room,
)
from llm_governor.protocol.quota.tasks import TaskKey, TaskLimits, TaskSpend, TaskStep

MARCH = Period("month", "2027-03")
ADA, TEAM = Account("user", "ada", MARCH), Account("group", "team", MARCH)


def limits(ada=100, team=None, **rates):
    budgets = [BudgetLimit(ADA, ada)] + [BudgetLimit(TEAM, team)] * (team is not None)
    return Limits(tuple(budgets), (), ()).with_rate(Subject("user", "ada"), RateLimits(**rates))


@pytest.fixture
def tally():
    return Tally(defaultdict(Balance), defaultdict(Rate))


@pytest.mark.parametrize(
    ("limit", "balance", "need", "expected"),
    [
        (100, Balance(spent=99), 1, Room.ENOUGH),
        (100, Balance(spent=100), 1, Room.SPENT),
        (100, Balance(spent=100, granted=1), 1, Room.ENOUGH),
        (100, Balance(spent=50, held=50), 1, Room.HELD),
        (100, Balance(spent=50), 51, Room.SPENT),
        (100, Balance(spent=500), None, Room.ENOUGH),
        (0, Balance(granted=500), 1, Room.SPENT),
        (0, Balance(), None, Room.SPENT),
    ],
)
def test_room(limit, balance, need, expected):
    assert room(limit, balance, need) is expected


def test_a_hold_is_replaced_by_its_charge(tally):
    hold = Hold(limits(team=1000), nanos=60)
    assert tally.admit(hold, 0) is None
    assert tally.balances == {ADA: Balance(held=60), TEAM: Balance(held=60)}
    tally.settle(hold, 7, 0, 0)
    assert tally.balances == {ADA: Balance(spent=7), TEAM: Balance(spent=7)}


def test_a_stop_changes_nothing(tally):
    tally.balances.update({ADA: Balance(), TEAM: Balance(spent=10)})
    stop = tally.admit(Hold(limits(team=10, max_concurrent=1), nanos=5), 0)
    assert stop == NoRoom(TEAM, 10, Balance(spent=10))
    assert (tally.balances[ADA], tally.rates) == (Balance(), {})


def test_a_spent_budget_is_named_before_one_that_is_only_held(tally):
    tally.balances.update({ADA: Balance(held=500), TEAM: Balance(spent=10)})
    assert tally.admit(Hold(limits(team=10), nanos=5), 0).account == TEAM


def test_a_total_stops_at_the_largest_that_can_be_stored(tally):
    for _ in range(2):
        tally.settle(Hold(limits(), nanos=0), MAX_NANOS, 0, 0)
    assert tally.balances[ADA].spent == MAX_NANOS


def test_a_rate_is_counted_by_the_clock_minute(tally):
    hold = Hold(limits(requests_per_minute=1), nanos=0)
    assert tally.admit(hold, 1000) is None
    assert tally.admit(hold, 45_000) == TooFast(Subject("user", "ada"), "requests_per_minute", 15)
    assert tally.admit(hold, 60_000) is None


def test_a_reclaimed_hold_frees_its_place_once(tally):
    hold = Hold(limits(max_concurrent=1), nanos=5)
    tally.admit(hold, 0)
    tally.settle(hold, 2, 0, 0)
    tally.settle(hold, 1, 0, 0, released=True)
    assert tally.balances[ADA] == Balance(spent=3)
    assert [tally.admit(hold, 0) is None for _ in range(2)] == [True, False]


@pytest.mark.parametrize(
    ("spend", "must_fit", "stop"),
    [
        (TaskSpend(9, 0), TaskLimits("job", max_tokens=10), None),
        (TaskSpend(10, 0), TaskLimits("job", max_tokens=10), TaskExhausted()),
        (TaskSpend(0, 0), TaskLimits("job", max_ms=1000), TaskExhausted()),
        (TaskSpend(0, None), TaskLimits("job", max_ms=1000), None),
        (TaskSpend(99, 0), None, None),
    ],
)
def test_a_task_stops_only_a_step_that_must_fit(tally, spend, must_fit, stop):
    key = TaskKey("s", "job")
    tally.tasks[key] = spend
    step = TaskStep(key, "request", must_fit=must_fit)
    assert tally.admit(Hold(limits(), nanos=1, task=step), 1000) == stop


def test_each_alert_is_raised_once(tally):
    def percents(spent):
        tally.balances[ADA] = tally.balances[ADA]._replace(spent=spent)
        return [alert.percent for alert in tally.alerts(limits().budgets, (100, 50, 80))]

    assert [percents(spent) for spent in (49, 85, 85, 100)] == [[], [50, 80], [], [100]]


def test_a_decisions_limits_lead_back_to_the_same_accounts():
    config = {
        "users": {"ada": {"daily_credits": 1, "groups": ["a:b"]}},
        "groups": {
            "a:b": {"weekly_credits": 2},
            "claimed": {"daily_credits": 3},
            "no": {"daily_credits": 3},
        },
        "everyone": {"monthly_credits": 4},
    }
    policy = parse_config(config, "", Place()).policy
    found = Limits.of(policy, "ada", ["claimed"], "2027-01-01")
    assert list(map(str, found.names)) == [
        "user:day",
        "everyone:month",
        "group:week:a:b",
        "group:day:claimed",
    ]
    assert accounts_of(found.names, "ada", "2027-01-01") == [b.account for b in found.budgets]
    assert found.budgets[3].account.period == Period("week", "2026-W53")
