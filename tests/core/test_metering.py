import asyncio
from contextlib import suppress

import anyio
import pytest
from support import call

from llm_governor import GovernorError, Prompt, ProviderError, Usage

pytestmark = pytest.mark.anyio

OPENING = Usage(input_tokens=1900, output_tokens=1)
FINAL = Usage(input_tokens=1900, output_tokens=280)
TEXT = "word" * 300


@pytest.mark.parametrize(
    ("events", "ending", "state", "tokens", "missing", "estimated"),
    [
        ([TEXT, FINAL], None, "completed", (1900, 280), 0, 0),
        ([FINAL, TEXT], None, "completed", (1900, 280), 0, 0),
        ([OPENING, TEXT, FINAL], None, "completed", (1900, 280), 0, 0),
        ([], None, "completed", (2000, 0), 1, 1),
        ([TEXT, None], None, "completed", (2000, 300), 1, 1),
        ([Usage()], None, "completed", (0, 0), 0, 0),
        ([Usage(5, 6, estimated=True)], None, "completed", (5, 6), 0, 1),
        ([TEXT], None, "cancelled", (2000, 300), 1, 1),
        ([OPENING, TEXT], None, "cancelled", (1900, 300), 0, 1),
        ([], "cancel", "cancelled", (2000, 0), 1, 1),
        ([TEXT], "cancel", "cancelled", (2000, 300), 1, 1),
        (["好" * 400], "cancel", "cancelled", (2000, 300), 1, 1),
        ([Usage(3000, 900), TEXT], "cancel", "cancelled", (3000, 900), 0, 1),
        ([TEXT, FINAL], "cancel", "cancelled", (1900, 280), 0, 0),
        ([], ProviderError(400), "failed", (0, 0), 1, 0),
        ([OPENING], ProviderError(400), "failed", (1900, 1), 0, 0),
        ([TEXT], ProviderError(400), "failed", (2000, 300), 1, 1),
        ([TEXT], LookupError(), "failed", (2000, 300), 1, 1),
    ],
)
async def test_how_an_attempt_ends_decides_its_charge(
    world, events, ending, state, tokens, missing, estimated
):
    async with world.open() as governor:
        session = await governor.session("s")
        with anyio.CancelScope() as scope, suppress(ProviderError, LookupError):
            async for attempt in session.request(Prompt("hi", context_tokens=2000)):
                async with attempt:
                    for event in events:
                        (attempt.output if isinstance(event, str) else attempt.report)(event)
                    if ending == "cancel":
                        scope.cancel()
                        await anyio.sleep_forever()
                    if ending:
                        raise ending
        (row,) = world.usage()  # durable already, while the governor is still open
    assert (row["input_tokens"], row["output_tokens"]) == tokens
    assert (row["state"], row["usage_missing"], row["estimated"]) == (state, missing, estimated)
    assert (world.spent(), world.held()) == (sum(tokens) / 1000, 0)


async def test_the_decision_is_on_disk_before_the_call_and_the_row_has_the_facts(world):
    async with world.open(models={"ollama:gemma3:4b": {"multiplier": 0.07, "quality": 80}}) as g:
        async for attempt in (await g.session("chat", user="ada")).request("hello"):
            assert [d["decision_hash"] for d in world.decisions()] == [
                attempt.decision.decision_hash
            ]
            async with attempt:
                assert [s.state for s in await g.admin.explain(attempt.request_id)] == [
                    "dispatch_started"
                ]
                attempt.output("hi")
                attempt.report(Usage(3, 550, 100, 12_304, reasoning_tokens=50), finish="length")
    (row,) = world.usage()
    assert (
        row.items()
        >= {
            "request_id": attempt.request_id,
            "fallback_index": 0,
            "user_id": "ada",
            "session_id": "chat",
            "usage_kind": "conversation",
            "provider": "ollama",
            "model": "gemma3:4b",
            "routing_mode": "auto",
            "multiplier_ppm": 70_000,
            "credit_nanos": 12_957 * 70_000,
            "reasoning_tokens": 50,
            "finish_kind": "length",
            "attempt_origin": "provider",
            "created_at": world.clock.now.timestamp() * 1000,
        }.items()
    )
    assert row["latency_ms"] >= row["first_output_ms"] >= 0
    assert attempt.request_id[14] == "7"


@pytest.mark.parametrize("count", [-1, 1.0, "1", True, None, 2**63])
def test_a_count_must_be_a_whole_number(count):
    with pytest.raises(ValueError, match="output_tokens"):
        Usage(output_tokens=count)


async def test_a_charge_beyond_64_bits_is_rejected(world):
    async with world.open() as governor:
        with pytest.raises(ValueError, match="more than the ledger can hold"):
            await call(await governor.session("s"), usage=Usage(2**52))
    assert (world.spent(), world.held()) == (0, 0)


async def test_misusing_the_loop_is_an_error_that_holds_nothing(world):
    async with world.open() as governor:
        session = await governor.session("s")
        with pytest.raises(RuntimeError, match="with attempt"):
            async for _ in session.request("hello"):
                pass
        ended = await call(session)
        with pytest.raises(RuntimeError, match="cannot be billed"):
            ended.report(Usage(1))
        with pytest.raises(RuntimeError, match="once"):
            await ended.__aenter__()
    assert [row["state"] for row in world.usage()] == ["not_dispatched", "completed"]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_task_that_is_cancelled_twice_is_still_billed(world):
    async def stream():
        async for attempt in session.request(Prompt("hi", context_tokens=2000)):
            async with attempt:
                attempt.output(TEXT)
                streaming.set()
                await anyio.sleep_forever()

    streaming = anyio.Event()
    async with world.open() as governor:
        session = await governor.session("s")
        task = asyncio.create_task(stream())
        await streaming.wait()
        while not task.done():
            task.cancel()
            await asyncio.sleep(0)
    assert (world.spent(), world.held()) == (2.3, 0)


async def test_a_deadline_inside_the_attempt_is_not_free(world):
    async def wait_too_long(session):
        async for attempt in session.request(Prompt("hello", context_tokens=1000), model="p:a"):
            async with attempt:
                with anyio.fail_after(0):
                    await anyio.sleep_forever()

    async with world.open() as governor:
        with pytest.raises((TimeoutError, GovernorError)):
            await wait_too_long(await governor.session("s"))
    assert world.spent() == 1


async def test_a_slip_that_would_go_unnoticed_is_logged_once(world, caplog):
    world.database = world.folder / "dta/governor.db"
    async with world.open(models={"acme:a": {}}) as governor:
        session = await governor.session("s")
        for _ in range(2):
            async for attempt in session.request("hi", model="a", providers=["acme", "acne"]):
                async with attempt:
                    pass
            async for _ in session.request("hi", model="a"):
                break
        await governor.admin.health()
    expected = "new directory", "did you mean 'acme'", "never called", "never entered"
    assert all(words in said for words, said in zip(expected, caplog.messages, strict=True))
