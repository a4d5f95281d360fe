"""Kills and cancellations inside one process. The judge is the provider's own count."""

import asyncio
import gc
import random
from itertools import count

import anyio
import pytest
from support import both_databases, on_asyncio, outcome, sdk_warnings, together

from chaos.judge import ROOMY, Provider
from chaos.loads import churn, open_and_close, stampede
from chaos.processes import workers
from chaos.storms import ACTORS, kill_storm, stepping
from llm_governor import Harness, ProviderError
from llm_governor.actors.runtime.actor import Actor
from llm_governor.actors.writer import Writer
from llm_governor.harness.openai import govern
from llm_governor.simulator import Reply
from llm_governor.storage.client import Ledger

pytestmark = [pytest.mark.anyio, both_databases]


async def acknowledge(decision):
    await anyio.lowlevel.checkpoint()
    return True


@pytest.mark.parametrize("seed", [1, 2])
async def test_random_kills_under_load(world, seed):
    provider, _ = await kill_storm(world, seed, kills=60, rate=100, callers=64, latency=0.001)
    assert provider.outcomes["served"] >= 0.999 * provider.outcomes.total() > 0


@sdk_warnings
async def test_random_kills_under_real_sdk_calls(world, simulator, sdk):
    async def ask():
        governor.supervisor.kill(dice.choice(ACTORS))
        stream = await chat.create(messages=[{"role": "user", "content": "hi"}], stream=True)
        async for _ in stream:
            if dice.random() < 0.1:
                governor.supervisor.kill(dice.choice(ACTORS))

    dice, statuses = random.Random(1), random.Random(2)
    simulator.default = lambda _: Reply(status=statuses.choice([200, 200, 200, 503]))
    async with world.open(**ROOMY) as governor:
        chat = govern(await governor.session("s"), {"p": sdk, "q": sdk}).chat.completions
        await together(40, ask)
    assert len(world.usage()) == len(simulator.calls)
    assert world.spent() == simulator.tokens_served / 1000


@pytest.mark.parametrize("name", ACTORS)
async def test_a_kill_at_each_await_point(world, monkeypatch, name):
    async def watched(actor, **options):
        def step():
            if actor.name == name and next(steps) == fatal:
                governor.supervisor.kill(name)

        await stepping(run(actor, **options), step)

    run, steps, fatal = Actor.run, count(), None
    monkeypatch.setattr(Actor, "run", watched)
    provider = Provider(world, 1, failures=0.3)
    async with world.open(**ROOMY) as governor:
        for fatal in range(24):
            steps = count()
            session = await governor.session(f"s{fatal}")
            for _ in range(3):
                await together(3, lambda session=session: provider.request(session))
        assert governor.supervisor.restarts[name] >= 3
    assert provider.outcomes == {"served": 24 * 9}
    await provider.judge()


async def test_the_writer_killed_between_each_commit_and_its_replies(world, monkeypatch):
    def pass_it_on_then_die(*arguments):
        take_receipt(*arguments)
        governor.supervisor.kill("writer")

    take_receipt = Ledger._take_receipt
    provider = Provider(world, 1)
    async with world.open(**ROOMY) as governor:
        session = await governor.session("s")
        with monkeypatch.context() as patch:
            patch.setattr(Ledger, "_take_receipt", pass_it_on_then_die)
            for _ in range(10):
                await together(10, lambda: provider.request(session))
        assert governor.supervisor.restarts["writer"] >= 19
    assert provider.outcomes == {"served": 100}
    await provider.judge()


@pytest.mark.parametrize("how", ["scope", "task", "task twice"])
@pytest.mark.parametrize("harness", [None, Harness(append_decision=acknowledge)], ids=["", "log"])
async def test_a_caller_cancelled_at_each_await_point(world, anyio_backend, how, harness):
    async def caller(fatal):
        def step():
            number = next(steps)
            if how == "scope" or anyio_backend == "trio":
                if number == fatal:
                    scope.cancel()
            elif number == fatal or (how == "task twice" and number == fatal + 2):
                asyncio.current_task().cancel()

        async def whole():
            await provider.request(await governor.session(f"s{fatal}"))

        steps = count()
        with anyio.CancelScope() as scope:
            await stepping(whole(), step)

    provider = Provider(world, 1, failures=0.4)
    async with world.open(harness, **ROOMY) as governor:
        for fatal in range(30):
            if anyio_backend == "trio":
                await caller(fatal)
            else:
                await asyncio.wait([asyncio.create_task(caller(fatal))])
        await governor.admin.health()
        assert world.held() == 0
    assert 0 < provider.outcomes["served"] == provider.outcomes.total() < 30
    await provider.judge()


@pytest.mark.parametrize("patience", [0, 5000])
async def test_closing_with_calls_in_flight(world, patience):
    async def caller():
        while "GOVERNOR_UNAVAILABLE" not in provider.outcomes:
            try:
                await provider.request(session)
            except ProviderError:  # a call that closing did not wait for is not retried
                assert closing.is_set() and not patience

    closing = anyio.Event()
    provider = Provider(world, 1, latency=0.002 if patience else 0)
    opening = world.open(**ROOMY, runtime={"close_timeout_ms": patience})
    async with anyio.create_task_group() as tasks, opening as governor:
        session = await governor.session("s")
        for _ in range(50):
            tasks.start_soon(caller)
        while provider.outcomes["served"] < 75:
            await governor.admin.health()
        closing.set()
    if patience:
        await provider.judge()
    assert {(row["request_id"], row["fallback_index"]) for row in world.usage()} >= {
        *provider.calls
    }
    assert world.held() == 0


async def test_closing_in_the_turn_of_a_grant_leaves_no_hold(world, monkeypatch):
    def answer_after_waking_the_host(*arguments):
        granted.set()
        answer(*arguments)

    answer, granted, provider = Writer._answer, anyio.Event(), Provider(world, 1)
    async with anyio.create_task_group() as tasks, world.open(**ROOMY) as governor:
        session = await governor.session("s")
        monkeypatch.setattr(Writer, "_answer", answer_after_waking_the_host)
        tasks.start_soon(provider.request, session)
        await granted.wait()
    assert (world.held(), len(world.usage())) == (0, 1)


@on_asyncio
@pytest.mark.parametrize("whom", ["the host, on every turn", "every task"])
async def test_a_host_that_asyncio_cancels_still_settles(world, whom):
    async def host():
        async with world.open(**ROOMY) as governor:
            session = await governor.session("s")
            await together(20, lambda: provider.request(session))

    provider, others = Provider(world, 1, latency=3600), asyncio.all_tasks()
    task = asyncio.create_task(host())
    while len(provider.calls) < 20:
        await asyncio.sleep(0)
    if whom == "every task":
        for each in asyncio.all_tasks() - others:
            each.cancel()
        await asyncio.wait([task])
    while not task.done():
        task.cancel()
        await asyncio.sleep(0)
    assert task.cancelled()
    await provider.judge()


async def test_a_stampede_is_served_or_refused_at_the_door(world):
    provider = await stampede(world, 1, 3000, runtime={"max_in_flight": 1000})
    assert provider.outcomes.keys() == {"served", "GOVERNOR_UNAVAILABLE"}
    assert provider.outcomes["served"] >= 1000
    await provider.judge()


async def test_one_users_queue_leaves_room_for_the_others(world):
    async def hold_and_let_others_in():
        async for attempt in edge.request("hello"):
            async with attempt, anyio.create_task_group() as tasks:
                for _ in range(60):
                    tasks.start_soon(outcome, edge)
                    await governor.admin.health()
                assert await together(20, lambda: outcome(other)) == ["p:a"] * 20
                tasks.cancel_scope.cancel()

    users, runtime = {"edge": {"monthly_credits": 1}}, {"max_in_flight": 40}
    async with world.open(users=users, runtime=runtime, **ROOMY) as governor:
        edge, other = await governor.session("e", user="edge"), await governor.session("o")
        await hold_and_let_others_in()


async def test_sessions_that_are_never_closed_leave_nothing_behind(world):
    def objects():
        gc.collect()
        return len(gc.get_objects())

    assert await churn(world, 1, 2000, objects) < 900


async def test_threads_descriptors_and_processes_come_back(world):
    before, after = await open_and_close(world, 5)
    assert after[0] <= before[0]  # an earlier test's may have ended meanwhile
    assert after[1] <= before[1]
    assert after[2] <= before[2]
    assert not workers()
