"""A real model behind llama.cpp. The judge is the server's own count of tokens."""

import json

import openai
import pytest
from support import model_server, on_asyncio
from support.adapters import PROTOCOLS, Sdk, clients

from llm_governor.harness.openai import govern

pytestmark = [pytest.mark.anyio, on_asyncio]


@pytest.fixture(scope="module")
def real():
    with model_server.running() as server:
        yield server


def billed(world):
    rows = world.usage()
    assert not any(row["estimated"] for row in rows)
    return tuple(sum(row[name] for row in rows) for name in ("input_tokens", "output_tokens"))


def since(before, server):
    return tuple(now - then for now, then in zip(server.counts(), before, strict=True))


def asking(text):
    return {"model": "auto", "messages": [{"role": "user", "content": text}]}


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_the_ledger_equals_the_servers_counts(world, real, protocol):
    before = real.counts()
    async with world.open() as governor:
        driver = Sdk(protocol, real.url, await governor.session("s"))
        assert "Paris" in await driver.ask("What is the capital of France?", limit=12)
        async with await driver.create("Name a colour.", 12, stream=True) as stream:
            assert "".join([driver.piece(event) or "" async for event in stream])
        await driver.close()
    assert [row["state"] for row in world.usage()] == ["completed"] * 2
    assert billed(world) == since(before, real)


async def test_a_tool_call(world, real):
    schema = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Rome"]}}}
    tool = {"name": "weather", "parameters": {**schema, "required": ["city"]}}
    earlier = {"name": "weather", "arguments": json.dumps({"city": "Oslo"})}
    messages = [
        {"role": "user", "content": "What is the weather in Oslo?"},
        {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": earlier}]},
        {"role": "tool", "tool_call_id": "1", "content": "Rain."},
        {"role": "assistant", "content": "It is raining."},
        {"role": "user", "content": "What is the weather in Rome?"},
    ]
    before = real.counts()
    async with world.open() as governor, clients("chat", real.url) as sdk:
        reply = await govern(await governor.session("s"), {"p": sdk}).chat.completions.create(
            model="auto",
            messages=messages,
            tools=[{"type": "function", "function": tool}],
            tool_choice="required",
            parallel_tool_calls=False,
            max_tokens=60,
            extra_body={
                "logit_bias": [["<", 4], ["response", False], ["answer", False]]
            },  # a model this small needs it
        )
    assert reply.choices[0].message.tool_calls[0].function.name == "weather"
    assert (world.usage()[0]["finish_kind"], billed(world)) == ("tool_calls", since(before, real))


async def test_a_server_that_is_killed_in_mid_stream_is_replaced(world, real):
    before = real.counts()
    with model_server.running() as doomed:
        async with (
            world.open(fallback={"after_partial_output": True}) as governor,
            clients("chat", doomed.url) as first,
            clients("chat", real.url) as second,
        ):
            client = govern(await governor.session("s"), {"p": first, "q": second})
            question = asking("Write a long story about a lighthouse.")
            async for chunk in await client.chat.completions.create(
                **question, max_tokens=60, stream=True
            ):
                if chunk.choices[0].delta.content:
                    doomed.process.kill()
    cut, whole = world.usage()
    assert (cut["state"], cut["estimated"], cut["output_tokens"] > 0) == ("failed", 1, True)
    assert (whole["input_tokens"], whole["output_tokens"]) == since(before, real)


@pytest.mark.parametrize("moves", [False, True])
async def test_an_overflow_moves_to_a_larger_window_only_if_asked(world, real, moves):
    models = {
        "p:a": {"quality": 95, "context_window": 256},
        "q:b": {"quality": 90, "context_window": 1024},
    }
    rules = {"routing": {"default": "quality_first"}, "fallback": {"on_context_overflow": moves}}
    question = {**asking("1234567890" * 30), "model": "p:a", "max_tokens": 4}  # a token a digit
    rules["fallback"]["enabled"], before = True, real.counts()
    with model_server.running(context_tokens=256) as small:
        async with (
            world.open(models=models, **rules) as governor,
            clients("chat", small.url) as first,
            clients("chat", real.url) as second,
        ):
            client = govern(await governor.session("s"), {"p": first, "q": second})
            if moves:
                await client.chat.completions.create(**question)
            else:
                with pytest.raises(openai.BadRequestError, match="context size"):
                    await client.chat.completions.create(**question)
    assert [row["route_id"] for row in world.usage()] == ["p:a", "q:b"][: 1 + moves]
    assert billed(world) == since(before, real)
