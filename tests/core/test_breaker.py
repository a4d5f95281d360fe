from contextlib import suppress

import anyio
import pytest
from support import Flight, call, outcome, reasons, refused, together

from llm_governor import ProviderError

pytestmark = pytest.mark.anyio
A_DOWN = {"p:a": ProviderError(503)}
ONLY_A = {"p:a": {"quality": 90}}


async def trip(session, times=5):
    for _ in range(times):
        await outcome(session, fail=A_DOWN)


async def test_five_failures_in_a_row_open_a_route_for_thirty_seconds(world):
    async with world.open() as governor:
        session = await governor.session("s")
        await trip(session, 4)
        assert await outcome(session) == "p:a"
        await trip(session, 4)
        assert await outcome(session) == "p:a"
        await trip(session)
        world.clock.advance(25)
        assert reasons((await call(session)).decision) == {"p:a": "circuit_open"}
        assert (await governor.admin.health()).open_routes == ("p:a",)
        world.clock.advance(5)
        assert await outcome(session) == "p:a"
        assert await together(5, lambda: outcome(session)) == ["p:a"] * 5


async def test_one_probe_at_a_time_and_a_failed_one_reopens(world):
    async with (
        world.open(credits={"hold_tokens": 1}) as governor,
        anyio.create_task_group() as tasks,
    ):
        session = await governor.session("s")
        await trip(session)
        world.clock.advance(30)
        tried = []
        await together(20, lambda: outcome(session, fail=A_DOWN, tried=tried))
        assert tried.count("p:a") == 1
        assert await outcome(session) == "q:b"

        world.clock.advance(30)
        probe = await tasks.start(Flight(session).run)
        assert await outcome(session) == "q:b"
        assert await probe.end() == "p:a"
        assert await outcome(session) == "p:a"


async def test_a_probe_that_is_never_sent_does_not_block_the_next(world):
    async with world.open(users={"broke": {"monthly_credits": 0}}) as governor:
        session = await governor.session("s")
        await trip(session)
        world.clock.advance(30)
        assert await outcome(await governor.session("b", user="broke")) == "QUOTA_EXCEEDED"
        async for attempt in session.request("hello"):
            assert attempt.route == "p:a"
            break
        assert await outcome(session) == "p:a"


@pytest.mark.parametrize("waits", [(1, 60), (60, 1)])
async def test_the_longer_named_wait_wins_in_either_order(world, waits):
    async with world.open() as governor, anyio.create_task_group() as tasks:
        session = await governor.session("s")
        flights = [await tasks.start(Flight(session).run) for _ in range(3)]
        for flight, wait in zip(flights, waits, strict=False):
            assert await flight.end(ProviderError(429, retry_after=wait)) == "q:b"
        assert await flights[2].end() == "p:a"  # it began earlier, so it proves nothing
        world.clock.advance(55)
        assert await outcome(session) == "q:b"
        world.clock.advance(5)
        assert await outcome(session) == "p:a"


@pytest.mark.parametrize(
    ("header", "rest"),
    [
        ("Wed, 10 Mar 2027 12:01:30 GMT", 90),
        ("45", 45),
        (-5, 30),
        ("abc", 30),
        ("inf", 30),
        (10**9, 600),
    ],
)
async def test_retry_after_in_its_forms(world, header, rest):
    async with world.open() as governor:
        session = await governor.session("s")
        assert await outcome(session, fail={"p:a": ProviderError(429, retry_after=header)}) == "q:b"
        world.clock.advance(rest - 5)
        assert await outcome(session) == "q:b"
        world.clock.advance(5)
        assert await outcome(session) == "p:a"


async def test_with_only_open_routes_left_one_probe_still_goes(world):
    async with world.open(models=ONLY_A) as governor, anyio.create_task_group() as tasks:
        session = await governor.session("s")
        await trip(session)
        probe = await tasks.start(Flight(session).run)
        with refused("PROVIDER_UNAVAILABLE") as caught:
            await call(session)
        assert caught.value.retry_after > 0
        await probe.end(ProviderError(429, retry_after=20))
        for model in ("auto", "p:a"):
            with refused("PROVIDER_UNAVAILABLE") as caught:
                await call(session, model=model)
            assert 15 < caught.value.retry_after <= 20


async def test_a_callers_own_deadlines_and_bad_requests_never_count(world):
    async with world.open(models=ONLY_A, fallback={"enabled": False}) as governor:
        session = await governor.session("s", user="hasty")
        for _ in range(10):
            with suppress(TimeoutError):
                async for attempt in session.request("hello"):
                    async with attempt:
                        with anyio.fail_after(0):
                            await anyio.sleep_forever()
            with suppress(ProviderError):
                await call(session, fail={"p:a": ProviderError(400)})
        assert (await governor.admin.health()).open_routes == ()
        assert await outcome(await governor.session("t", user="other")) == "p:a"


async def test_setting_the_clock_back_does_not_extend_a_rest(world):
    async with world.open() as governor:
        session = await governor.session("s")
        await trip(session)
        world.clock.advance(-3600)
        assert await outcome(session) == "q:b"
        world.clock.advance(30)
        assert await outcome(session) == "p:a"
