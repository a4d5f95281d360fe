from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime

import anyio
import pytest
from support import Flight, both_databases, call, outcome, reasons, refused, together, until

from llm_governor import Prompt, ProviderError, Usage

pytestmark = [pytest.mark.anyio, both_databases]
TEN = {"ada": {"monthly_credits": 10}}


@pytest.mark.parametrize("user", ["ada", "first-timer"])
@pytest.mark.parametrize("options", [{}, {"max_output_tokens": 400}])
@pytest.mark.parametrize("prompt", ["hello", Prompt("hello", context_tokens=600)])
async def test_simultaneous_calls_spend_what_they_would_in_turn(world, user, options, prompt):
    async with world.open(users=TEN, credits={"default_monthly_credits": 10}) as governor:
        session = await governor.session("s", user=user)
        results = await together(200, lambda: outcome(session, prompt, **options))
    assert Counter(results) == {"p:a": 10, "QUOTA_EXCEEDED": 190}
    assert (world.spent(), world.held(), len(world.decisions())) == (10, 0, 200)


@pytest.mark.parametrize("ending", ["refused", "exception", "break", "raise in the loop"])
async def test_calls_that_never_reach_the_provider_hold_and_spend_nothing(world, ending):
    async with world.open(users=TEN, credits={"max_wait_ms": 0}) as governor:
        session = await governor.session("s", user="ada")
        for _ in range(50):
            request = session.request("hello", model="p:a")
            with suppress(ConnectionRefusedError, LookupError):
                async for attempt in request:
                    if ending == "break":
                        break
                    if ending == "raise in the loop":
                        raise LookupError
                    async with attempt:
                        raise ConnectionRefusedError if ending == "refused" else LookupError
        await call(session)
        assert (world.spent(), world.held()) == (1, 0)
    assert {row["attempt_origin"] for row in world.usage()[:-1]} == {"middleware_or_unknown"}


async def test_a_small_call_is_admitted_whatever_the_model_could_write(world):
    models = {"p:a": {"quality": 90, "max_output_tokens": 65_536}}
    async with world.open(models=models, users={"ada": {"monthly_credits": 5}}) as governor:
        session = await governor.session("s", user="ada")
        attempt = await call(session, Prompt("hi", context_tokens=100))
        assert attempt.max_output_tokens is None
        assert (await call(session, max_output_tokens=10**6)).max_output_tokens == 65_536


async def test_the_month_turns_in_the_configured_zone(world):
    world.clock.now = datetime(2027, 7, 31, 14, 59, 59, tzinfo=UTC)
    credits = {"timezone": "Asia/Tokyo", "default_monthly_credits": 1}
    async with world.open(credits=credits) as governor:
        session = await governor.session("s")
        assert [await outcome(session), await outcome(session)] == ["p:a", "QUOTA_EXCEEDED"]
        world.clock.advance(1)
        assert await outcome(session) == "p:a"
    assert [row["period"] for row in world.usage()] == ["2027-07", "2027-08"]


async def test_an_attempt_belongs_to_the_month_that_admitted_it(world):
    world.clock.now = datetime(2027, 12, 31, 23, 59, 59, tzinfo=UTC)
    async with world.open() as governor, anyio.create_task_group() as tasks:
        flight = await tasks.start(Flight(await governor.session("s")).run)
        world.clock.advance(5)
        await flight.end()
    assert world.column("SELECT period FROM balances") == ["2027-12"]


async def test_a_limit_of_zero_admits_nothing_even_on_a_free_route(world):
    models = {"p:a": {"multiplier": 0, "quality": 90}}
    async with world.open(models=models, users={"local": {"monthly_credits": 0}}) as governor:
        with refused("QUOTA_EXCEEDED", "monthly_credits") as caught:
            await call(await governor.session("s"))
        (step,) = await governor.admin.explain(caught.value.request_id)
    assert reasons(step.decision) == {"p:a": "quota_exceeded"}
    assert (step.state, world.usage()) == (None, [])


async def test_a_running_call_is_charged_in_full_and_spending_survives_a_restart(world):
    async with world.open(users=TEN) as governor:
        await call(await governor.session("s", user="ada"), usage=Usage(output_tokens=25_000))
    async with world.open(users=TEN) as governor:
        assert await outcome(await governor.session("s2", user="ada")) == "QUOTA_EXCEEDED"
    assert world.spent() == 25


async def test_the_wait_for_holds_is_bounded_and_does_not_slow_other_users(world):
    async def wait():
        with refused("QUOTA_EXCEEDED") as caught:
            await call(ada)
        waits.append(caught.value.retry_after)

    waits = []
    async with world.open(users=TEN) as governor, anyio.create_task_group() as tasks:
        ada = await governor.session("s", user="ada")
        flight = await tasks.start(Flight(ada).run)
        tasks.start_soon(wait)
        for _ in range(3):
            await call(await governor.session("other", user="bob"))
        assert not waits
        world.clock.advance(30)
        await until(governor, lambda: waits)
        await flight.end()
    assert waits[0] > 0


async def test_a_waiter_that_is_cancelled_takes_nothing(world):
    async with world.open(users=TEN) as governor, anyio.create_task_group() as tasks:
        session = await governor.session("s", user="ada")
        flight = await tasks.start(Flight(session).run)
        async with anyio.create_task_group() as waiting:
            waiting.start_soon(call, session)
            await call(await governor.session("other", user="bob"))
            waiting.cancel_scope.cancel()
        await flight.end()
        await call(session)
    assert (world.spent(), world.held(), len(world.usage())) == (3, 0, 3)


async def test_a_failed_attempt_that_reported_usage_counts_and_can_stop_its_fallback(world):
    async with world.open(users={"local": {"monthly_credits": 1}}) as governor:
        session = await governor.session("s")
        with refused("QUOTA_EXCEEDED"):
            async for attempt in session.request("hello"):
                async with attempt:
                    attempt.report(Usage(input_tokens=1000))
                    raise ProviderError(503)
    assert [(row["route_id"], row["state"]) for row in world.usage()] == [("p:a", "failed")]
    assert world.spent() == 1
