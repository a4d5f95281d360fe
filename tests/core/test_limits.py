from collections import Counter
from datetime import UTC, datetime
from functools import partial

import anyio
import pytest
from support import MODELS, TENTH, Flight, both_databases, call, outcome, reasons, refused, together

from llm_governor import Alert, Prompt, Usage

pytestmark = [pytest.mark.anyio, both_databases]
CAP = {"hard_cap": True, "default_monthly_credits": 5}
FIRST = {"default": "quality_first"}


async def test_a_thousand_calls_against_a_hard_cap_admit_exactly_what_fits(world):
    async with world.open(credits=CAP) as governor:
        session = await governor.session("s")
        results = await together(1000, lambda: outcome(session, **TENTH))
    assert (Counter(results), world.spent()) == ({"p:a": 50, "QUOTA_EXCEEDED": 950}, 5)


async def test_a_hard_cap_lowers_the_output_limit_to_what_is_affordable(world):
    async def greedy(context, **options):
        async for attempt in session.request(Prompt("hi", context_tokens=context), **options):
            async with attempt:
                attempt.report(
                    Usage(cache_write_tokens=context, output_tokens=attempt.max_output_tokens)
                )
        return attempt.max_output_tokens

    models = {
        "p:a": {"quality": 90, "multiplier": 0.7, "weights": {"output": 3, "cache_write": 1.25}}
    }
    async with world.open(credits=CAP, models=models) as governor:
        session = await governor.session("s")
        assert await greedy(100, max_output_tokens=10) == 10
        with refused("QUOTA_EXCEEDED", "too little for this context"):
            await greedy(6000)
        assert await greedy(100) == 2287
    assert 4.99 < world.spent() <= 5


async def test_after_its_wait_a_capped_call_takes_what_the_holds_leave(world):
    async with (
        world.open(credits=CAP | {"max_wait_ms": 0}) as g,
        anyio.create_task_group() as tasks,
    ):
        session = await g.session("s")
        flight = await tasks.start(Flight(session, max_output_tokens=3998).run)
        assert (await call(session, max_output_tokens=10**6)).max_output_tokens == 998
        await flight.end()


async def test_a_large_call_does_not_hold_up_a_small_one(world):
    async with world.open(credits=CAP) as g, anyio.create_task_group() as tasks:
        session = await g.session("s")
        flight = await tasks.start(Flight(session, max_output_tokens=998).run)
        tasks.start_soon(call, session)  # it waits for that one
        with anyio.fail_after(10):
            assert await outcome(session, Prompt(context_tokens=6000)) == "QUOTA_EXCEEDED"
            assert await outcome(session, **TENTH) == "p:a"
        with refused("CONFIG_INVALID", "in flight"):
            await g.admin.refund(world.decisions()[0]["request_id"])
        await flight.end()


async def test_a_call_that_fits_whole_keeps_its_turn(world):
    async with world.open(credits=CAP) as g, anyio.create_task_group() as tasks:
        session = await g.session("s")
        flight = await tasks.start(Flight(session, max_output_tokens=1998).run)
        for limit in (3498, 98):
            tasks.start_soon(partial(call, session, max_output_tokens=limit))
            for _ in range(2):
                await g.admin.health()
        assert len(world.decisions()) == 1
        await flight.end()
    assert [d["max_output_tokens"] for d in world.decisions()] == [1998, 3498, 98]


async def test_a_hard_cap_gives_the_default_output_limit_below_the_models_own(world):
    models = {"p:a": {"quality": 90, "max_output_tokens": 64_000}}
    async with world.open(credits=CAP | {"default_output_tokens": 70}, models=models) as governor:
        assert (await call(await governor.session("s"))).max_output_tokens == 70


async def test_days_and_weeks_turn_in_the_zone_and_a_refusal_names_its_budget(world):
    world.clock.now = datetime(2027, 1, 2, 14, 59, 59, tzinfo=UTC)  # a Saturday's end in Tokyo
    credits = {"timezone": "Asia/Tokyo", "default_daily_credits": 1}
    async with world.open(credits=credits, users={"local": {"weekly_credits": 2}}) as governor:
        session = await governor.session("s")
        await call(session)
        with refused("QUOTA_EXCEEDED", "daily_credits.*resets at 2027-01-03 00:00 Asia/Tokyo"):
            await call(session)
        world.clock.advance(1)
        await call(session)
        with refused("QUOTA_EXCEEDED", "2026-W53.*weekly_credits.*2027-01-04"):
            await call(session)
        assert [(b["span"], b["left_credits"]) for b in await session.budgets()] == [
            ("month", 98),
            ("week", 0),
            ("day", 0),
        ]
        world.clock.advance(86_400)
        await call(session)
        assert (await governor.admin.verify()).ok
    assert [d["stopped_by"] for d in world.decisions()] == ["", "user:day", "", "user:week", ""]


async def test_a_group_from_policy_or_a_claim_shares_one_budget_exactly(world):
    sections = {
        "identity": {"provider": "header", "header_name": "u", "groups_header": "g"},
        "groups": {"R&D: x": {"monthly_credits": 10}},
        "everyone": {"daily_credits": 12},
        "users": {"ada": {"groups": ["R&D: x"]}},
    }
    async with world.open(**sections) as governor:
        ada, eve = [await governor.session(name, user=name) for name in ("ada", "eve")]
        bob = await governor.session("bob", headers={"u": "bob", "g": "a, R&D: x"}, peer="::1")
        members = iter(
            [ada, bob, await bob.child("helper"), await governor.session("bob", user="bob")] * 25
        )
        assert Counter(await together(100, lambda: outcome(next(members))))["p:a"] == 10
        with refused("QUOTA_EXCEEDED", "the group 'R&D: x' has spent 10 of 10"):
            await call(bob)
        assert [await outcome(eve) for _ in range(3)] == ["p:a", "p:a", "QUOTA_EXCEEDED"]
        assert eve.last_decision.stopped_by == "everyone:day"
        assert (await governor.admin.verify()).ok


@pytest.mark.parametrize("limit", [{"requests_per_minute": 2}, {"tokens_per_minute": 1500}])
async def test_a_users_rate_limit_holds_across_governors(world, limit):
    async with world.open(users={"ada": {"rate_limits": limit}}) as governor, world.open() as other:
        sessions = [await each.session("s", user="ada") for each in (governor, other)]
        assert [await outcome(session) for session in sessions] == ["p:a"] * 2
        world.clock.advance(15)
        with refused("RATE_LIMITED", next(iter(limit))) as caught:
            await call(sessions[0])
        assert await outcome(await governor.session("t", user="bob")) == "p:a"
        assert caught.value.retry_after == 45
        world.clock.advance(45)
        assert await outcome(sessions[0]) == "p:a"


async def test_a_saturated_route_is_skipped(world):
    models = {
        route: model | {"rate_limits": {"max_concurrent": 1}} for route, model in MODELS.items()
    }
    async with world.open(models=models) as governor, anyio.create_task_group() as tasks:
        session = await governor.session("s")
        first = await tasks.start(Flight(session).run)
        assert reasons((await call(session)).decision) == {"p:a": "rate_limited"}
        assert await outcome(session, model="p:a") == "RATE_LIMITED"
        second = await tasks.start(Flight(session).run)
        with refused("RATE_LIMITED", "max_concurrent") as caught:
            await call(session)
        assert (caught.value.retry_after, await first.end(), await second.end()) == (
            1,
            "p:a",
            "q:b",
        )
        assert await outcome(session) == "p:a"


async def test_weights_price_each_kind_and_history_is_never_repriced(world):
    usage = Usage(100, 10, cache_read_tokens=10_000, cache_write_tokens=80)
    weights = {"output": 5, "cache_read": 0.1, "cache_write": 1.25}
    async with world.open(models={"p:a": {"quality": 90, "weights": weights}}) as governor:
        session = await governor.session("s")
        await call(session, usage=usage)
        await governor.admin.update_model("p:a", weights=None)
        await call(session, usage=usage)
        assert (await governor.admin.verify()).ok
    assert [
        (r["weights"], r["credit_nanos"] / 10**9, r["baseline_nanos"] / 10**9)
        for r in world.usage()
    ] == [
        ("1000000,5000000,100000,1250000", 1.25, 1.25),
        ("", 10.19, 10.19),
    ]


async def test_free_routes_can_stay_open_but_not_at_a_limit_of_zero(world):
    models = {**MODELS, "r:free": {"multiplier": 0, "quality": 50}}
    async with world.open(
        models=models, routing=FIRST, credits={"default_monthly_credits": 1}
    ) as g:
        session = await g.session("s")
        assert [await outcome(session) for _ in range(2)] == ["p:a", "QUOTA_EXCEEDED"]
        await g.admin.update_routing(credits={"free_routes_stay_open": True})
        assert reasons((await call(session)).decision) == dict.fromkeys(MODELS, "quota_exceeded")
        assert (await g.admin.route("hi"))["decision"].route_id == "r:free"
        with refused("QUOTA_EXCEEDED", "has spent 1 of 1"):
            await call(session, model="p:a")
        await g.admin.update_user("local", monthly_credits=0)
        assert await outcome(session, model="r:free") == "QUOTA_EXCEEDED"


async def test_top_ups_and_refunds_are_appended(world):
    async with world.open(
        credits={"default_monthly_credits": 1}, everyone={"daily_credits": 2}
    ) as g:
        session, admin = await g.session("s"), g.admin
        first = await call(session)
        await admin.top_up(0.5, user="local", reason="deadline")
        assert [await outcome(session) for _ in range(2)] == ["p:a", "QUOTA_EXCEEDED"]
        assert await admin.refund(first.request_id) == 1
        assert [budget["left_credits"] for budget in await session.budgets()] == [0.5, 1]
        for again in (first.request_id, "unknown"):
            with refused("CONFIG_INVALID"):
                await admin.refund(again)
        assert [row["action"] for row in (await admin.adjustments()).rows] == ["refund"] * 2 + [
            "top_up"
        ]
        assert (await admin.verify()).ok
        world.clock.advance(31 * 86_400)
        assert (await session.budgets())[0]["left_credits"] == 1
    assert world.spent() == 2


async def test_an_alert_comes_once_in_each_period_even_across_restarts(world):
    heard = []
    for calls, days in ((4, 0), (3, 0), (4, 31)):
        world.clock.advance(days * 86_400)
        async with world.open(credits={"default_monthly_credits": 5}) as governor:
            events, session = governor.subscribe(), await governor.session("s")
            for _ in range(calls):
                await outcome(session)
        with events:
            heard.append([(e.period, e.percent) async for e in events if isinstance(e, Alert)])
    assert heard == [[("2027-03", 80)], [("2027-03", 100)], [("2027-04", 80)]]


@pytest.mark.parametrize(
    ("patch", "credits", "refusals"),
    [
        ({"everyone": {"daily_credits": 2}}, 2, 2),
        ({"groups": {"g": {"weekly_credits": 3}}, "users": {"local": {"groups": ["g"]}}}, 3, 1),
        ({"rate_limits": {"requests_per_minute": 1}}, 1, 3),
        ({"models": {"p:a": {"weights": {"output": 0}}}}, 2.4, 0),
        ({"credits": {"hard_cap": True, "default_monthly_credits": 3.7}}, 3.7, 0),
    ],
)
async def test_whatif_knows_the_limits(world, patch, credits, refusals):
    async with world.open() as governor:
        for _ in range(4):
            await call(await governor.session("s"), Prompt("hello", context_tokens=600))
        result = await governor.admin.whatif(patch=patch)
    assert (result["after"]["credits"], result["refused_requests"]) == (credits, refusals)
