import json

import anyio
import pytest
from support import Flight, both_databases, call, outcome, refused, sdk_warnings

from llm_governor import Prompt, ProviderError, Usage
from llm_governor.harness.openai import govern
from llm_governor.simulator import Reply

pytestmark = [pytest.mark.anyio, both_databases]
RESULT = Prompt("42", tools=True, tool_result=True)


async def finalizes(session, prompt=RESULT, **options):
    return (await call(session, prompt, **options)).finalize


async def test_an_exhausted_task_gets_one_last_answer_in_each_turn(world):
    async with world.open() as governor:
        session = await governor.session("s")
        task = session.task("job", max_tokens=2000)
        assert [await finalizes(session, "hi"), await finalizes(session)] == [False, False]
        for _ in range(2):
            assert await finalizes(session, fail={"p:a": ProviderError(503)})
            assert [await outcome(session, RESULT) for _ in range(2)] == [
                "TASK_BUDGET_EXHAUSTED"
            ] * 2
            assert not await finalizes(session, "a new turn")
        status = await task.status()
    assert (status.tokens, status.exhausted, world.spent()) == (6000, True, 6)


async def test_the_clock_starts_with_the_first_turn(world):
    async with world.open() as governor:
        session = await governor.session("s")
        task = session.task("job", max_seconds=60)
        world.clock.advance(3600)
        await call(session)
        world.clock.advance(59)
        assert not await finalizes(session)
        world.clock.advance(1)
        assert await finalizes(session)
        assert (await task.status()).seconds == 60


async def test_estimated_counts_count_and_free_ones_do_not(world):
    async with world.open(credits={"missing_usage": "free"}) as governor:
        session = await governor.session("s")
        session.task("job", max_tokens=1)
        assert not any([await finalizes(session, usage=None) for _ in range(5)])
        await call(session, RESULT, usage=Usage(1, estimated=True))
        assert await finalizes(session)


async def test_a_scope_continues_across_restarts_and_children_share_it(world):
    async with world.open() as governor:
        session = await governor.session("s")
        session.task("job", max_tokens=2000)
        await call(await session.child("helper"))
        await call(await session.fork("fork"))
        stranger = await governor.session("stranger")
        stranger.task("job")
        await call(stranger)
    async with world.open() as governor:
        session = await governor.session("s")
        assert [await finalizes(session), await finalizes(session)] == [False, True]
        assert await finalizes(await governor.session("helper"))
        session.task("next job", max_tokens=2000)
        assert not await finalizes(session)
        assert (await session.task("job").status()).tokens == 4000


async def test_late_usage_does_not_touch_a_new_generation(world):
    async with world.open() as governor, anyio.create_task_group() as tasks:
        session = await governor.session("s")
        task = session.task("job", max_tokens=1500)
        await call(session)
        flight = await tasks.start(Flight(session).run)
        task.reset()
        await call(session)
        await flight.end()
        assert (await task.status()).tokens == 1000
        assert not await finalizes(session)


async def test_a_budget_that_could_not_be_stored_is_not_forgotten(world):
    async with world.open(storage={"lock_timeout_ms": 0}) as governor:
        session = await governor.session("s")
        with world.rival() as lock:
            lock()
            session.task("job", max_tokens=1)
            await governor.admin.health()
        with refused("GOVERNOR_STORAGE_UNAVAILABLE"):
            await call(session)
        await call(session)
        assert await finalizes(session)


@sdk_warnings
@pytest.mark.parametrize(
    ("case", "rounds", "tokens"),
    [
        ("classifier", 1, 600 + 2 * 500),
        ("unusable answer", 1, 600 + 2 * 500),
        ("no limit", 2, 600 + 3 * 500),
        ("missing usage", 2, 3 * 500),
        ("cache hit", 2, 3 * 500),
    ],
)
async def test_the_classifiers_spend_cuts_two_tool_rounds_to_one(
    world, simulator, sdk, case, rounds, tokens
):
    def agent(body):
        done = body.get("tool_choice") == "none" or len(body["messages"]) >= 5
        return Reply(tool=None if done else "look", input_tokens=480)

    async def work():
        messages = [{"role": "user", "content": "Zażółć gęślą jaźń"}]
        tools = [{"type": "function", "function": {"name": "look"}}]
        while True:
            reply = await completions.create(messages=messages, tools=tools)
            if not reply.choices[0].message.tool_calls:
                return len(messages) // 2
            messages += [reply.choices[0].message, {"role": "tool", "content": "done"}]

    verdict = json.dumps({"task_type": "coding", "complexity": "low", "confidence": 1})
    text = "no idea" if case == "unusable answer" else verdict
    simulator.default = agent
    simulator.always("judge", Reply(text=text, input_tokens=580, usage=case != "missing usage"))
    auto = {"llm_classifier": {"enabled": True, "provider": "p", "model": "judge"}}
    async with world.open(auto=auto, credits={"missing_usage": "free"}) as governor:
        session = await governor.session("s")
        completions = govern(session, {"p": sdk}).chat.completions
        if case == "cache hit":
            session.task("an earlier job")
            await work()
        task = session.task("job", max_tokens=0 if case == "no limit" else 1001)
        assert (await work(), (await task.status()).tokens) == (rounds, tokens)
    assert simulator.models_called.count("judge") == 1
    assert world.spent() == simulator.tokens_served / 1000


async def test_an_earlier_child_follows_its_parents_task_and_limits(world):
    async with world.open() as governor:
        session = await governor.session("s")
        child = await session.child("helper")
        session.task("job", max_tokens=1)
        await call(session)
        assert await finalizes(child)
        await session.task("job", max_tokens=10**6).status()
        assert not await finalizes(child)


async def test_only_an_answer_is_the_last_answer(world):
    async with world.open() as governor:
        session = await governor.session("s")
        session.task("job", max_tokens=1)
        await call(session)
        with pytest.raises(ProviderError):
            await call(session, RESULT, model="p:a", fail={"p:a": ProviderError(400)})
        assert await finalizes(session)
        assert await outcome(session, RESULT, model="unknown") == "MODEL_NOT_FOUND"
        assert await outcome(session, RESULT) == "TASK_BUDGET_EXHAUSTED"


async def test_a_limit_that_is_left_out_stays_for_the_same_scope(world):
    async with world.open() as governor:
        session = await governor.session("s")
        session.task("job", max_tokens=500)
        await call(session)
        assert (await session.task("job").status()).exhausted
        assert not (await session.task("job", max_tokens=0).status()).exhausted


async def test_each_turn_has_its_own_last_answer_when_a_tool_calls_a_model(world):
    def step(turn, tool_result=True):
        return Prompt("x", tools=True, tool_result=tool_result, turn_key=turn)

    async with world.open() as governor:
        session = await governor.session("s")
        session.task("job", max_tokens=1)
        prompts = step(1, False), step(2, False), step(2), step(1)
        assert [await finalizes(session, p) for p in prompts] == [False, False, True, True]
        await call(session, step(3, False))
        assert await outcome(session, step(1)) == "TASK_BUDGET_EXHAUSTED"
