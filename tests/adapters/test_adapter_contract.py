"""What holds for every adapter, on the real packages."""

import json
import traceback
from contextlib import aclosing

import anyio
import pytest
from support import MODELS, refused, sdk_warnings
from support.adapters import DRIVERS, Sdk, answer

from llm_governor import GovernorError
from llm_governor.simulator import Reply

CASES = [(name, "asyncio") for name in DRIVERS]
CASES += [(name, "trio") for name, (kind, _) in DRIVERS.items() if kind is Sdk]
pytestmark = [
    pytest.mark.anyio,
    sdk_warnings,
    pytest.mark.parametrize(("name", "anyio_backend"), CASES),
]
TEXT = "tok " * 20
either_way = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


@either_way
async def test_usage_is_in_disjoint_buckets(start, world, simulator, streamed):
    simulator.default = Reply(input_tokens=5005, cached_tokens=257_955)
    async with start() as driver:
        assert await answer(driver, streamed) == TEXT
    (row,) = world.usage()
    counts = row["input_tokens"], row["cache_read_tokens"], row["output_tokens"]
    assert (counts, row["state"], row["estimated"]) == ((5005, 257_955, 20), "completed", 0)
    assert (row["user_id"], row["finish_kind"]) == ("ada", "stop")
    assert world.spent() == simulator.tokens_served / 1000


@either_way
@pytest.mark.filterwarnings("ignore:Failed to extract usage")
async def test_missing_usage_is_estimated(name, start, world, simulator, streamed):
    # Anthropic's own types require the object, so there it is the counts that are missing.
    empty = {"input_tokens": None, "output_tokens": None} if "anthropic" in name else False
    simulator.default = Reply(usage=empty)
    async with start() as driver:
        await answer(driver, streamed)
    (row,) = world.usage()
    assert (row["usage_missing"], row["estimated"], row["output_tokens"]) == (1, 1, 20)
    assert row["input_tokens"] > 0


@either_way
async def test_a_429_falls_back_and_rests_the_route(start, world, simulator, streamed):
    simulator.always("a", Reply(status=429, headers={"retry-after": "60"}))
    async with start() as driver:
        assert [await answer(driver, streamed) for _ in range(2)] == [TEXT] * 2
    assert simulator.models_called == ["a", "b", "b"]
    assert [row["http_status"] for row in world.usage()] == [429, None, None]


@either_way
async def test_nothing_beneath_retries_and_no_words_leak(start, simulator, streamed):
    simulator.default = Reply(status=500, message="MARK" + "ER")
    async with start() as driver:
        with refused("FALLBACK_EXHAUSTED") as caught:
            await answer(driver, streamed)
    assert simulator.models_called == ["a", "b", "b"]  # as many calls as the bare client makes
    assert "MARKER" not in "".join(traceback.format_exception(caught.value))


async def test_a_bad_request_is_the_harnesss_own_error(start, simulator):
    simulator.default = Reply(status=400, code="invalid_request_error")
    async with start() as driver:
        with pytest.raises(Exception, match="400") as caught:
            await driver.ask("hello")
    assert not isinstance(caught.value, GovernorError)
    assert simulator.models_called == ["a"]


@either_way
async def test_a_refusal_calls_no_provider(start, simulator, streamed):
    async with start(users={"ada": {"monthly_credits": 0}}) as driver:
        with refused("QUOTA_EXCEEDED"):
            await answer(driver, streamed)
    assert simulator.calls == []


@pytest.mark.parametrize("fault", ["error", "close", "drop"])
async def test_a_stream_that_fails_before_output_is_replaced(name, start, world, simulator, fault):
    code = "overloaded_error" if "anthropic" in name else "server_is_overloaded"
    simulator.once("a", Reply(fault=fault, code=code))
    async with start() as driver:
        assert await answer(driver, True) == TEXT
    first, second = world.usage()
    assert (first["request_id"], first["state"]) == (second["request_id"], "failed")


@pytest.mark.parametrize("fault", ["error", "close"])
async def test_no_output_is_delivered_twice(start, simulator, fault):
    simulator.once("a", Reply(output_tokens=60, fault=fault, fault_after=40, code="server_error"))
    pieces = []
    async with start() as driver:
        with refused("PARTIAL_OUTPUT_NOT_RETRYABLE"):
            async for piece in driver.stream("hello"):
                pieces.append(piece)
    assert ("".join(pieces), simulator.models_called) == ("tok " * 40, ["a"])


@pytest.mark.parametrize("how", ["break", "cancel"])
async def test_stopping_early_is_charged_and_hangs_up(start, world, simulator, how):
    simulator.once("a", Reply(output_tokens=999, input_tokens=2000, fault="hang", fault_after=300))
    async with start() as driver:
        seen = ""
        with anyio.CancelScope() as scope:
            async with aclosing(driver.stream("word" * 2000)) as pieces:
                async for piece in pieces:
                    seen += piece
                    if len(seen) == 1200:
                        if how == "break":
                            break
                        scope.cancel()
        await driver.until(lambda: world.usage() and simulator.calls[0].hung_up.is_set())
    assert [(row["state"], row["estimated"]) for row in world.usage()] == [("cancelled", 1)]
    assert world.spent() == pytest.approx(2.3, abs=0.02)


async def test_the_output_limit_is_passed_on_and_images_need_vision(start, simulator):
    models = {
        "p:a": {**MODELS["p:a"], "max_output_tokens": 50},
        "q:b": {"quality": 80, "capabilities": ["vision"]},
        "unreachable:c": {"quality": 99, "capabilities": ["vision"]},
    }
    async with start(models=models) as driver:
        await driver.ask("hello", limit=500)
        await driver.show_image()
    assert [v for k, v in simulator.calls[0].body.items() if k.startswith("max_")] == [50]
    assert simulator.models_called == ["a", "b"]


async def test_a_tool_loop_is_one_turn_and_ends_when_its_budget_does(start, world, simulator):
    def agent(body):
        last = "none" in json.dumps(body.get("tool_choice")) or not body.get("tools")
        return Reply(tool=None if last else "look", input_tokens=980)

    simulator.default = agent
    async with start(budget=3000) as driver:
        await driver.use_tools("Fix it\n```c\nint x;\n```")
    steps = [(d["turn"], d["task_type"], d["finalize"]) for d in world.decisions()]
    assert steps == [(1, "coding", 0)] * 3 + [(1, "coding", 1)]
    assert [row["finish_kind"] for row in world.usage()] == ["tool_calls"] * 3 + ["stop"]
