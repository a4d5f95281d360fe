"""Real providers' rules that need a particular request, or a particular client."""

import json
from contextlib import suppress

import anthropic
import openai
import pytest
from support import call, on_asyncio, refused, sdk_warnings
from support.adapters import clients
from support.provider_cases import error, first_model, rejecting

from llm_governor import Usage
from llm_governor.harness import anthropic as for_anthropic
from llm_governor.harness.openai import govern
from llm_governor.simulator import Reply

pytestmark = [pytest.mark.anyio, sdk_warnings]
HELLO = [{"role": "user", "content": "hello"}]
BEST = {"routing": {"default": "quality_first"}}
NO_TEMPERATURE = rejecting(
    "temperature", error(400, message="Unsupported parameter: 'temperature'", param="temperature")
)


@pytest.fixture
async def claude(simulator):
    async with clients("anthropic", simulator.url) as client:
        yield client


def message(content, stop_reason):
    usage = {"input_tokens": 90, "output_tokens": 0}
    known = {"id": "1", "type": "message", "role": "assistant", "model": "a", "usage": usage}
    return Reply(body=json.dumps({**known, "content": content, "stop_reason": stop_reason}))


async def test_a_callers_setting_is_dropped_only_for_a_model_that_we_chose(world, simulator, sdk):
    simulator.always("a", NO_TEMPERATURE)
    async with world.open(**BEST) as governor:
        create = govern(await governor.session("s"), {"p": sdk}).chat.completions.create
        await create(messages=HELLO, temperature=0)
        await create(messages=HELLO, temperature=0)
        with pytest.raises(openai.BadRequestError):
            await create(model="p:a", messages=HELLO, temperature=0)
    assert [(row["http_status"], row["adaptations"]) for row in world.usage()] == [
        (400, None),
        *[(None, "temperature:dropped")] * 2,
        (400, None),
    ]


async def test_the_policy_can_drop_and_rename(world, simulator, sdk):
    models = first_model(parameters={"drop": ["top_p"], "rename": {"seed": "random_seed"}})
    async with world.open(**models) as governor:
        client = govern(await governor.session("s"), {"p": sdk})
        await client.chat.completions.create(model="p:a", messages=HELLO, top_p=0.5, seed=1)
    assert simulator.calls[0].body == {"model": "a", "messages": HELLO, "random_seed": 1}


async def test_the_classifiers_own_temperature_is_dropped(world, simulator, sdk):
    verdict = json.dumps({"task_type": "coding", "complexity": "high", "confidence": 1})
    simulator.always(
        "c", lambda body: NO_TEMPERATURE(body) if "temperature" in body else Reply(text=verdict)
    )
    llm = {"enabled": True, "provider": "p", "model": "c"}
    async with world.open(auto={"llm_classifier": llm, "confidence_threshold": 1}) as governor:
        client = govern(await governor.session("s"), {"p": sdk})
        await client.chat.completions.create(messages=HELLO)
    assert simulator.models_called == ["c", "c", "a"]
    assert world.decisions()[-1]["classifier_source"] == "llm"


async def test_a_thinking_budget_is_lowered_with_the_output_limit(world, simulator, claude):
    thinking = {"type": "enabled", "budget_tokens": 10_000}
    async with world.open(**BEST, **first_model(max_output_tokens=8192)) as governor:
        client = for_anthropic.govern(await governor.session("s"), {"p": claude})
        await client.messages.create(messages=HELLO, max_tokens=16_000, thinking=thinking)
    sent = simulator.calls[0].body
    assert (sent["max_tokens"], sent["thinking"]["budget_tokens"]) == (8192, 6144)


async def test_a_reply_that_has_nothing_to_say_can_be_a_success(world, simulator, claude):
    result = [{"type": "tool_result", "tool_use_id": "1", "content": "done"}]
    simulator.once("a", message([], "end_turn"), message([], "max_tokens"))
    async with world.open(**BEST) as governor:
        client = for_anthropic.govern(await governor.session("s"), {"p": claude, "q": claude})
        await client.messages.create(messages=[{"role": "user", "content": result}], max_tokens=9)
        await client.messages.create(messages=HELLO, max_tokens=0)
    assert [(row["state"], row["input_tokens"]) for row in world.usage()] == [("completed", 90)] * 2
    assert simulator.calls[1].body["max_tokens"] == 0


async def test_geminis_signature_stays_with_its_provider(world, simulator, sdk):
    function = {"name": "look", "arguments": "{}"}
    signed = {"google": {"thought_signature": "signed"}}
    calls = [{"id": "1", "type": "function", "function": function, "extra_content": signed}]
    simulator.once("a", Reply(extra={"tool_calls": calls}))
    simulator.always("a", Reply(status=429))
    async with world.open(**BEST, fallback={"backoff_ms": 1}) as governor:
        create = govern(await governor.session("s"), {"p": sdk, "q": sdk}).chat.completions.create
        said = (await create(messages=HELLO)).choices[0].message
        with refused("FALLBACK_EXHAUSTED"):
            await create(messages=[*HELLO, said, {"role": "tool", "content": "done"}])
    assert set(simulator.models_called) == {"a"}


@on_asyncio
@pytest.mark.parametrize("cloud", ["bedrock", "vertex"])
async def test_anthropic_on_a_cloud(world, cloud):
    import httpx2

    reply = json.loads(message([{"type": "text", "text": "hi"}], "end_turn").body)
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json=reply))
    local = {"base_url": "http://127.0.0.1", "http_client": httpx2.AsyncClient(transport=transport)}
    if cloud == "bedrock":
        real = anthropic.AsyncAnthropicBedrock(aws_region="none", api_key="none", **local)
    else:
        real = anthropic.AsyncAnthropicVertex(
            region="us", project_id="p", access_token="none", **local
        )
    async with world.open() as governor, real:
        client = for_anthropic.govern(await governor.session("s"), {"p": real})
        assert (await client.messages.create(messages=HELLO, max_tokens=9)).content[0].text == "hi"
    assert world.usage()[0]["input_tokens"] == 90


async def test_copies_and_beta_messages_are_governed(world, simulator, claude):
    async with world.open() as governor:
        client = for_anthropic.govern(await governor.session("s"), {"p": claude, "q": claude})
        await client.with_options(timeout=30).beta.messages.create(messages=HELLO, max_tokens=99)
        with pytest.raises(ValueError, match="api_key would go to every provider"):
            client.with_options(api_key="one provider's")
    assert world.spent() == simulator.tokens_served / 1000 > 0


async def test_the_callers_own_broken_pipe_never_rests_a_route(world):
    async with world.open(**BEST) as governor:
        session = await governor.session("s")
        for _ in range(6):
            with pytest.raises(BrokenPipeError):
                async for attempt in session.request("hello"):
                    async with attempt:
                        attempt.output("word" * 100)
                        raise BrokenPipeError
        assert (await call(session)).route == "p:a"
    assert {(row["estimated"], row["output_tokens"]) for row in world.usage()[:6]} == {(1, 100)}


async def test_health_warns_of_a_route_that_often_has_no_usage(world):
    async with world.open(**BEST) as governor:
        session = await governor.session("s")
        for usage in [Usage(1, 1)] * 20 + [None] * 5:
            await call(session, usage=usage)
        (warning,) = (await governor.admin.health()).warnings
    assert ("p:a" in warning, "usage" in warning) == (True, True)


async def test_by_default_a_call_is_given_up_only_if_another_route_can_take_over(world):
    async with world.open(**BEST) as governor:
        session, limits = await governor.session("s"), []
        for options in ({}, {"model": "p:a"}, {"providers": ["p"]}):
            limits.append(tuple((await call(session, **options)).time_limits))
    assert limits == [(300, None), (None, None), (None, None)]


async def test_a_fallbacks_own_error_leaves_the_first_routes_retries(world, simulator, sdk):
    simulator.once("a", Reply(status=500))
    simulator.always("b", Reply(status=401))
    async with world.open(**BEST, fallback={"backoff_ms": 1}) as governor:
        client = govern(await governor.session("s"), {"p": sdk, "q": sdk})
        await client.chat.completions.create(messages=HELLO)
    assert simulator.models_called == ["a", "b", "a"]


@pytest.mark.parametrize("key", ["stream_options", "prediction"])
async def test_one_callers_bad_option_changes_no_other_call(world, simulator, sdk, key):
    simulator.once("a", error(400, message="Unknown parameter", param=f"{key}.odd"))
    async with world.open(**BEST) as governor:
        create = govern(await governor.session("s"), {"p": sdk}).chat.completions.create
        with suppress(openai.BadRequestError):
            await (await create(messages=HELLO, stream=True, **{key: {"odd": 1}})).close()
        await (await create(messages=HELLO, stream=True, prediction={})).close()
    assert {"stream_options", "prediction"} <= simulator.calls[-1].body.keys()


async def test_a_stop_sequence_may_come_at_once(world, simulator, claude):
    simulator.once("a", message([], "stop_sequence"))
    async with world.open(**BEST) as governor:
        client = for_anthropic.govern(await governor.session("s"), {"p": claude})
        await client.messages.create(messages=HELLO, max_tokens=9, stop_sequences=["."])
    assert [row["state"] for row in world.usage()] == ["completed"]


async def test_a_background_response_is_charged_in_advance(world, simulator, sdk):
    simulator.once("a", Reply(body=json.dumps({"id": "r", "status": "queued", "output": []})))
    async with world.open(**BEST) as governor:
        client = govern(await governor.session("s"), {"p": sdk})
        await client.responses.create(input="hi", background=True, max_output_tokens=500)
    assert [(row["estimated"], row["output_tokens"]) for row in world.usage()] == [(1, 500)]
