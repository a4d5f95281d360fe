"""The SDKs' `parse` and `stream` helpers, and requests that are tied to one provider."""

import anthropic
import openai
import pydantic
import pytest
from support import refused, sdk_warnings
from support.adapters import clients

from llm_governor import Harness
from llm_governor.harness import anthropic as anthropic_adapter
from llm_governor.harness.openai import govern
from llm_governor.simulator import Reply

pytestmark = [pytest.mark.anyio, sdk_warnings]
HELLO = [{"role": "user", "content": "hello"}]


class City(pydantic.BaseModel):
    name: str


@pytest.fixture
async def claude(simulator):
    async with clients("anthropic", simulator.url) as client:
        yield client


async def governed(governor, sdk, claude):
    session = await governor.session("s")
    messages = anthropic_adapter.govern(session, {"p": claude, "q": claude}).messages
    return govern(session, {"p": sdk, "q": sdk}), messages


async def test_parse_and_stream_are_governed(world, simulator, sdk, claude):
    simulator.always("a", Reply(fault="close"))
    simulator.always("b", Reply(text='{"name": "Oslo"}'))
    async with world.open(breaker={"failure_threshold": 99}) as governor:
        client, messages = await governed(governor, sdk, claude)
        chat, ask = client.chat.completions, {"messages": HELLO, "max_tokens": 99}
        found = [
            (await chat.parse(**ask, response_format=City)).choices[0].message.parsed,
            (await client.responses.parse(input="hi", text_format=City)).output_parsed,
            (await messages.parse(**ask, output_format=City)).parsed_output,
        ]
        async with chat.stream(**ask, response_format=City) as stream:
            found.append((await stream.get_final_completion()).choices[0].message.parsed)
        async with client.responses.stream(input="hi", text_format=City) as stream:
            found.append((await stream.get_final_response()).output_parsed)
        async with messages.stream(**ask, output_format=City) as stream:
            found.append((await stream.get_final_message()).parsed_output)
    assert found == [City(name="Oslo")] * 6
    assert simulator.models_called == ["a", "b"] * 6
    assert world.spent() == simulator.tokens_served / 1000


async def test_an_answer_that_does_not_parse_is_billed_and_not_retried(
    world, simulator, sdk, claude
):
    async with world.open() as governor:
        client, _ = await governed(governor, sdk, claude)
        with pytest.raises(pydantic.ValidationError):
            await client.chat.completions.parse(messages=HELLO, response_format=City)
    assert (simulator.models_called, world.spent()) == (["a"], simulator.tokens_served / 1000)


@pytest.mark.parametrize("stream", [False, True])
async def test_anthropics_buckets_are_taken_as_they_are(world, simulator, sdk, claude, stream):
    usage = {"input_tokens": 3, "cache_creation_input_tokens": 12_304, "output_tokens": 550}
    simulator.default = Reply(usage=usage)
    async with world.open() as governor:
        _, messages = await governed(governor, sdk, claude)
        reply = await messages.create(messages=HELLO, max_tokens=999, stream=stream)
        events = [event.type async for event in reply] if stream else ["message_start"]
    assert events.count("message_start") == 1
    assert (world.usage()[0]["cache_write_tokens"], world.spent()) == (12_304, 12.857)


@pytest.mark.parametrize(
    "tie", ["previous response", "reasoning item", "signature", "streamed signature"]
)
async def test_a_tied_request_stays_with_its_provider_across_a_restart(
    world, simulator, sdk, claude, tie
):
    async def follow_up():
        if tie == "previous response":
            return await client.responses.create(input="more", previous_response_id=first.id)
        if tie == "reasoning item":
            return await client.responses.create(input=[*HELLO, *first.output, *HELLO])
        said = [*HELLO, {"role": "assistant", "content": first.content}, *HELLO]
        return await messages.create(messages=said, max_tokens=99)

    simulator.once("a", Reply(status=503))
    simulator.once("b", Reply(signature="MARK" + "ER"))
    async with world.open() as governor:
        client, messages = await governed(governor, sdk, claude)
        if tie == "streamed signature":
            async with messages.stream(messages=HELLO, max_tokens=99) as stream:
                first = await stream.get_final_message()
        elif tie == "signature":
            first = await messages.create(messages=HELLO, max_tokens=99)
        else:
            first = await client.responses.create(input="hi")
    async with world.open() as governor:
        client, messages = await governed(governor, sdk, claude)
        await follow_up()
        simulator.once("b", Reply(status=503))
        await follow_up()
        assert "MARKER" not in "".join(world.everything_stored())
    assert simulator.models_called == ["a", "b", "b", "b", "b"]


async def test_a_tie_of_unknown_origin_needs_its_route_named(world, simulator, sdk, claude):
    async with world.open(fallback={"enabled": True}) as governor:
        client, _ = await governed(governor, sdk, claude)
        ask = {"input": "more", "previous_response_id": "resp_from_elsewhere"}
        with refused("PROVIDER_UNAVAILABLE", "name its route"):
            await client.responses.create(**ask)
        await govern(await governor.session("s"), {"q": sdk}).responses.create(**ask)
        simulator.once("b", Reply(status=503))
        await client.responses.create(**ask, model="q:b")
    assert simulator.models_called == ["b", "b", "b"]


async def test_what_cannot_be_metered_is_refused(world, simulator, sdk, claude):
    async with world.open() as governor:
        client, messages = await governed(governor, sdk, claude)
        with pytest.raises(ValueError, match="background"):
            await client.responses.create(input="hi", extra_body={"background": True})
        with pytest.raises(ValueError, match="new reply"):
            async with client.responses.stream(response_id="resp_1", model=openai.omit):
                pass
        with pytest.raises(AttributeError, match="not governed"):
            client.batches.create()
        assert not hasattr(messages, "with_raw_response")
        with openai.OpenAI(api_key="none") as blocking, pytest.raises(TypeError, match="async"):
            govern(await governor.session("s"), {"p": blocking})
    assert simulator.calls == []


async def test_a_stream_whose_loop_was_left_does_not_pass_for_complete(world, sdk, claude):
    async with world.open() as governor:
        client, _ = await governed(governor, sdk, claude)
        stream = await client.chat.completions.create(messages=HELLO, stream=True)
        async for _ in stream:
            break
        while not world.usage():
            await governor.admin.health()
        with pytest.raises(RuntimeError, match="loop was left"):
            await anext(stream)


async def test_anthropic_can_be_the_classifier(world, simulator, sdk, claude):
    verdict = '{"task_type": "writing", "complexity": "low", "confidence": 1}'
    simulator.always("judge", Reply(text=verdict))
    auto = {"llm_classifier": {"enabled": True, "provider": "r", "model": "judge"}}
    harness = Harness(complete=anthropic_adapter.completer({"r": claude}))
    async with world.open(harness, auto=auto) as governor:
        client, _ = await governed(governor, sdk, claude)
        await client.responses.create(input="Zażółć gęślą jaźń")
    assert [row["task_type"] for row in world.usage()][1:] == ["writing"]
    assert simulator.calls[0].body["temperature"] == 0


async def test_every_kind_of_anthropic_client_is_accepted(world, claude):
    def unconnected(kind):
        client = kind.__new__(kind)
        client.__dict__.update(vars(claude))
        return client

    names = [name for name in dir(anthropic) if name.startswith("AsyncAnthropic")]
    assert {"AsyncAnthropicBedrock", "AsyncAnthropicVertex"} <= set(names)
    async with world.open() as governor:
        session = await governor.session("s")
        for name in names:
            anthropic_adapter.govern(session, {"p": unconnected(getattr(anthropic, name))})
