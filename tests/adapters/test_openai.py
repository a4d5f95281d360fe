import copy
import traceback
from contextlib import suppress

import anyio
import httpx2
import openai
import pytest
from openai.types.chat import ChatCompletion
from support import MODELS, refused, sdk_warnings, until

from llm_governor import ProviderError
from llm_governor.harness.openai import govern
from llm_governor.simulator import Reply

pytestmark = [pytest.mark.anyio, sdk_warnings]
HELLO = [{"role": "user", "content": "hello"}]
TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {}}}]
BUCKETS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")


async def chat(governor, sdk, user="ada"):
    return govern(await governor.session(user, user=user), {"p": sdk, "q": sdk}).chat.completions


async def ask(completions, stream, **arguments):
    reply = await completions.create(model="auto", messages=HELLO, stream=stream, **arguments)
    return [chunk async for chunk in reply] if stream else reply


async def test_a_call_returns_the_sdks_own_types(world, simulator, sdk):
    async with world.open() as governor:
        completions = await chat(governor, sdk)
        assert (
            type(await ask(completions, False, temperature=0.5, tools=openai.omit))
            is ChatCompletion
        )
        async with await completions.create(messages=iter(HELLO), stream=True) as stream:
            assert isinstance(stream, openai.AsyncStream)
            assert stream.response.status_code == 200
            text = [chunk.choices[0].delta.content or "" async for chunk in stream]
        assert "".join(text) == "tok " * 20
        assert (await ask(completions, True, stream_options={"include_usage": True}))[-1].usage
    assert simulator.calls[0].body == {
        "model": "a",
        "messages": HELLO,
        "temperature": 0.5,
        "stream": False,
    }
    assert simulator.calls[1].body["messages"] == HELLO
    assert world.spent() == simulator.tokens_served / 1000 > 0
    assert [row["finish_kind"] for row in world.usage()] == ["stop"] * 3


@pytest.mark.parametrize("stream", [False, True])
async def test_usage_lands_in_disjoint_buckets(world, simulator, sdk, stream):
    def usage(prompt, output, total, reasoning=0, **more):
        details = {"completion_tokens_details": {"reasoning_tokens": reasoning}}
        return (
            {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": total}
            | details
            | more
        )

    cases = [
        (
            usage(262_960, 1744, 264_704, prompt_tokens_details={"cached_tokens": 257_955}),
            (5005, 257_955, 0, 1744, 0),
        ),
        (usage(279, 6, 374, 89), (279, 0, 0, 95, 0)),
        (usage(10, 120, 130, 100), (10, 0, 0, 120, 0)),
        (
            usage(
                100, 1, 101, prompt_cache_hit_tokens=30, prompt_tokens_details={"cached_tokens": 30}
            ),
            (70, 30, 0, 1, 0),
        ),
        (usage(100, 1, 101, prompt_tokens_details={"cache_write_tokens": 40}), (60, 0, 40, 1, 0)),
        (usage("many", 20, 30), (10, 0, 0, 20, 0)),
        (usage(0, 0, 0), (0, 0, 0, 0, 0)),
        (False, (6, 0, 0, 20, 1)),  # an estimate
    ]
    simulator.once("a", *(Reply(usage=sent) for sent, _ in cases))
    async with world.open(credits={"default_monthly_credits": 1000}) as governor:
        for _ in cases:
            await ask(await chat(governor, sdk), stream)
    rows = [tuple(row[name] for name in (*BUCKETS, "usage_missing")) for row in world.usage()]
    assert rows == [expected for _, expected in cases]


@pytest.mark.parametrize("how", ["break", "close", "cancel", "close from another task"])
async def test_stopping_early_is_charged_by_estimate(world, simulator, sdk, how):
    simulator.once("a", Reply(output_tokens=999, fault="hang", fault_after=300))
    messages = [{"role": "user", "content": "word" * 2000}]
    async with world.open() as governor:
        stream = await (await chat(governor, sdk)).create(messages=messages, stream=True)
        seen = 0
        async with anyio.create_task_group() as tasks:
            async for chunk in stream:
                seen += bool(chunk.choices[0].delta.content)
                if seen < 300:
                    continue
                if how == "break":
                    break
                if how == "close":
                    await stream.close()
                elif how == "cancel":
                    tasks.cancel_scope.cancel()
                else:
                    tasks.start_soon(stream.close)
        await until(governor, lambda: world.usage() and simulator.calls[0].hung_up.is_set())
        assert (await governor.admin.health()).open_routes == ()
    (row,) = world.usage()
    assert (row["state"], row["estimated"]) == ("cancelled", 1)
    assert world.spent() == pytest.approx(2.3, abs=0.01)
    assert simulator.models_called == ["a"]


async def test_a_stream_that_is_dropped_unread_is_settled(world, simulator, sdk):
    simulator.once("a", Reply(fault="hang"))
    async with world.open() as governor:
        await (await chat(governor, sdk)).create(messages=HELLO, stream=True)
        await until(governor, lambda: world.usage() and simulator.calls[0].hung_up.is_set())
    assert world.held() == 0


async def test_stopping_at_the_finish_reason_is_charged_exactly(world, simulator, sdk):
    async with world.open() as governor:
        async for chunk in await (await chat(governor, sdk)).create(messages=HELLO, stream=True):
            if chunk.choices[0].finish_reason:
                break
    assert [(row["state"], row["estimated"]) for row in world.usage()] == [("completed", 0)]
    assert world.spent() == simulator.tokens_served / 1000


async def test_wrapping_twice_bills_once_and_a_call_inside_a_tool_is_charged(world, simulator, sdk):
    async with world.open() as governor:
        session = await governor.session("s")
        once = govern(session, {"p": sdk})
        twice = govern(session, {"p": once})
        async for chunk in await twice.chat.completions.create(messages=HELLO, stream=True):
            if chunk.choices[0].finish_reason:
                await ask(once.chat.completions, False)
    assert len(world.usage()) == len(simulator.calls) == 2


@pytest.mark.parametrize(
    "failure",
    [
        Reply(fault="error", code="overloaded_error"),
        Reply(fault="error", code="503"),
        Reply(fault="close"),
        Reply(fault="drop"),
        Reply(output_tokens=0),
        Reply(status=500),
    ],
)
async def test_a_stream_that_fails_before_output_is_replaced_whole(world, simulator, sdk, failure):
    simulator.once("a", failure)
    async with world.open() as governor:
        chunks = await ask(await chat(governor, sdk), True)
    assert {chunk.model for chunk in chunks} == {"b"}
    assert sum(chunk.choices[0].delta.role == "assistant" for chunk in chunks) == 1
    first, second = world.usage()
    assert (first["request_id"], first["state"]) == (second["request_id"], "failed")


@pytest.mark.parametrize("failure", [Reply(fault="drop"), Reply(output_tokens=0)])
async def test_a_dropped_or_empty_answer_falls_back(world, simulator, sdk, failure):
    simulator.once("a", failure)
    async with world.open() as governor:
        assert (await ask(await chat(governor, sdk), False)).model == "b"


@pytest.mark.parametrize(
    ("reply", "pieces"),
    [
        (Reply(output_tokens=60, fault="close", fault_after=40), 40),
        (Reply(tool="look", fault="drop", fault_after=1), 1),
    ],
)
async def test_a_stream_cut_short_after_output_is_not_retried(world, simulator, sdk, reply, pieces):
    simulator.once("a", reply)
    seen = 0
    async with world.open() as governor:
        with refused("PARTIAL_OUTPUT_NOT_RETRYABLE"):
            async for chunk in await (await chat(governor, sdk)).create(
                messages=HELLO, stream=True
            ):
                seen += not chunk.choices[0].delta.role
    assert (seen, simulator.models_called) == (pieces, ["a"])


async def test_the_governor_makes_the_sdks_retries_and_the_providers_words_stay_out(
    world, simulator, sdk
):
    marker = "MARK" + "ER"
    simulator.default = Reply(status=500, message=marker, code=marker)
    async with world.open() as governor:
        with refused("FALLBACK_EXHAUSTED", "500") as caught:
            await ask(await chat(governor, sdk), False)
    assert (simulator.models_called, sdk.max_retries) == (["a", "b", "b"], 2)
    assert marker not in "".join(traceback.format_exception(caught.value))
    assert marker.encode() not in world.path.read_bytes()


async def test_an_error_that_is_not_retried_is_the_sdks_own(world, simulator, sdk):
    simulator.once("a", Reply(status=401))
    async with world.open() as governor:
        with pytest.raises(openai.AuthenticationError):
            await ask(await chat(governor, sdk), True)
    assert [row["http_status"] for row in world.usage()] == [401]


@pytest.mark.parametrize(
    ("reply", "calls_to_p"),
    [
        (Reply(status=429, code="insufficient_quota"), 1),
        (Reply(status=429, message="You exceeded your quota for this minute"), 10),
        (Reply(status=429, headers={"retry-after": "60"}), 2),
        (Reply(status=429, headers={"retry-after-ms": "60000", "retry-after": "0"}), 2),
    ],
)
async def test_out_of_funds_rests_the_whole_provider(world, simulator, sdk, reply, calls_to_p):
    simulator.always("a", reply)
    simulator.always("a2", reply)
    models = {**MODELS, "p:a2": {"quality": 94}}
    async with world.open(models=models, fallback={"max_attempts": 3}) as governor:
        completions = await chat(governor, sdk)
        assert {(await ask(completions, False)).model for _ in range(100)} == {"b"}
    assert len(simulator.calls) == 100 + calls_to_p


async def test_a_callers_own_time_out_does_not_open_the_route(world, simulator, sdk):
    simulator.default = Reply(fault="hang")
    async with world.open() as governor:
        completions = await chat(governor, sdk)
        for _ in range(10):
            with suppress(openai.APITimeoutError):
                await completions.create(model="p:a", messages=HELLO, timeout=0.001)
        assert (await governor.admin.health()).open_routes == ()
    assert {row["error_code"] for row in world.usage()} == {"timeout"}


async def test_a_callers_own_time_out_is_charged_only_once_it_was_connected(world, simulator, sdk):
    simulator.default, sdk.max_retries = Reply(fault="hang"), 0
    async with world.open() as governor:
        with pytest.raises(openai.APITimeoutError):
            timeout = httpx2.Timeout(30, read=0.05)
            await (await chat(governor, sdk)).create(model="p:a", messages=HELLO, timeout=timeout)
        with pytest.raises(httpx2.ConnectTimeout):
            async for attempt in (await governor.session("s")).request("hello", model="p:a"):
                async with attempt:
                    attempt.own_timeout = True
                    raise httpx2.ConnectTimeout("")
    assert [(row["input_tokens"], row["estimated"]) for row in world.usage()] == [(6, 1), (0, 0)]


async def test_an_earlier_image_or_a_prefill_does_not_hide_the_task(world, simulator, sdk):
    def said(role, content):
        return {"role": role, "content": content}

    image = said("user", [{"type": "image_url", "image_url": {"url": "https://example.com/a"}}])
    code, ok = said("user", "```c\nint x;\n```"), said("assistant", "ok")
    histories = [image], [image, ok, code], [image, ok, code, ok, said("user", "go on")]
    async with world.open(models={"p:a": {"quality": 99, "capabilities": ["vision"]}}) as governor:
        completions = await chat(governor, sdk)
        for messages in (*histories, [image], [code, ok]):
            await completions.create(model="auto", messages=messages)
    assert [(d["task_type"], d["images"]) for d in world.decisions()] == [
        *(("vision", 1), ("coding", 1), ("coding", 1)),
        *(("vision", 1), ("coding", 0)),
    ]


async def test_a_stream_that_breaks_after_the_governor_closed_still_fails(world, simulator, sdk):
    simulator.default = Reply(fault="close", fault_after=5)
    async with world.open(runtime={"close_timeout_ms": 0}) as governor:
        stream = await (await chat(governor, sdk)).create(messages=HELLO, stream=True)
        await anext(stream)
    with pytest.raises(ProviderError, match="stream_cut_short"):
        async for _ in stream:
            pass


async def test_messages_are_read_and_never_changed(world, simulator, sdk):
    models = {
        "p:a": {"quality": 90, "max_output_tokens": 50},
        "p:vendor/eyes:free": {"quality": 80, "capabilities": ["text", "vision"]},
        "unreachable:z": {"quality": 99},
    }
    simulator.once("a", *[Reply(tool="look")] * 6)
    messages = [{"role": "user", "content": [{"type": "text", "text": "Fix\n```c\nint x;\n```"}]}]
    async with world.open(models=models, routing={"default": "quality_first"}) as governor:
        completions = await chat(governor, sdk)
        for _ in range(7):
            before = copy.deepcopy(messages)
            reply = await completions.create(messages=messages, tools=TOOLS, max_tokens=999)
            assert messages == before
            messages += [reply.choices[0].message, {"role": "tool", "content": "done"}]
        image = {"type": "image_url", "image_url": {"url": "data:,"}}
        await completions.create(messages=[{"role": "user", "content": [image]}])
    assert simulator.models_called == ["a"] * 7 + ["vendor/eyes:free"]
    assert simulator.calls[0].body["max_tokens"] == 50
    assert [(d["turn"], d["task_type"]) for d in world.decisions()] == [(1, "coding")] * 7 + [
        (2, "vision")
    ]


async def test_nothing_goes_around_the_decision(world, simulator, sdk):
    async with world.open(users={"broke": {"monthly_credits": 0}}) as governor:
        with pytest.raises(ValueError, match="extra_body cannot set model"):
            await ask(await chat(governor, sdk), False, extra_body={"model": "dear"})
        with refused("QUOTA_EXCEEDED"):
            await (await chat(governor, sdk, "broke")).create(messages=HELLO, stream=True)
        assert not hasattr(govern(await governor.session("s"), {"p": sdk}), "completions")
    assert simulator.calls == []


@sdk_warnings
async def test_closing_a_stream_ends_the_fallback_that_is_opening(world, simulator, sdk):
    async def close_during_fallback():
        await until(governor, lambda: len(simulator.calls) == 2)
        await stream.close()

    simulator.once("a", Reply(fault="drop"))
    simulator.once("b", Reply(delay=0.3))
    async with world.open(routing={"default": "quality_first"}) as governor:
        client = govern(await governor.session("s"), {"p": sdk, "q": sdk})
        said = [{"role": "user", "content": "hello"}]
        stream = await client.chat.completions.create(model="auto", messages=said, stream=True)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(close_during_fallback)
            assert [chunk async for chunk in stream] == []
    assert [row["state"] for row in world.usage()] == ["failed", "cancelled"]


async def test_reasoning_is_output_and_its_signature_ties_the_conversation(world, simulator, sdk):
    signed = {"reasoning": "hm " * 40, "reasoning_details": [{"signature": "sig"}]}
    simulator.once("a", Reply(extra=signed, fault="close"))
    async with world.open() as governor:
        completions = await chat(governor, sdk)
        with refused("PARTIAL_OUTPUT_NOT_RETRYABLE"):
            await ask(completions, True)
        history = [*HELLO, {"role": "assistant", **signed}, *HELLO]
        with refused("PROVIDER_UNAVAILABLE", "from p:a, so it cannot go to q:b"):
            await completions.create(model="q:b", messages=history)


async def test_a_response_id_is_known_before_its_charge_is_stored(world, simulator, sdk):
    async with world.open() as governor:
        responses = govern(await governor.session("s"), {"p": sdk, "q": sdk}).responses
        async with await responses.create(model="q:b", input="hi", stream=True) as stream:
            while (event := await anext(stream)).type != "response.completed":
                pass
            await responses.create(model="auto", input="on", previous_response_id=event.response.id)
    assert simulator.models_called == ["b", "b"]


async def test_two_closes_at_the_finish_reason_are_charged_exactly(world, simulator, sdk):
    simulator.default = Reply(input_tokens=5000, output_tokens=2, chunk_delay=0.02)
    async with world.open() as governor:
        async with await (await chat(governor, sdk)).create(messages=HELLO, stream=True) as stream:
            async for chunk in stream:
                if chunk.choices[0].finish_reason:
                    break
            await governor.admin.health()
        assert [(row["input_tokens"], row["estimated"]) for row in world.usage()] == [(5000, 0)]


async def test_a_stream_that_is_dropped_as_it_is_read_is_settled(world, simulator, sdk):
    simulator.once("a", Reply(fault="hang", fault_after=5))
    async with world.open() as governor:
        await anext(await (await chat(governor, sdk)).create(messages=HELLO, stream=True))
        await until(governor, lambda: world.usage() and simulator.calls[0].hung_up.is_set())
    assert [row["state"] for row in world.usage()] == ["cancelled"]
