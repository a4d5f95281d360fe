"""What is particular to each framework: its run context, and its own ways to retry."""

import warnings
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial

import agents
import pydantic
import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import UsageMetadataCallbackHandler
from langchain_core.language_models import FakeListChatModel
from pydantic_ai import Agent
from pydantic_ai.capabilities import ModelFallback
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from support import refused
from support.adapters import ROUTES, LangChain, OpenAiAgents, PydanticAi, clients

from llm_governor.harness import langchain, openai, pydantic_ai
from llm_governor.simulator import Reply

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]
FIRST = {"routing": {"default": "quality_first"}}


def driving(kind, protocol, simulator, source):
    driver = kind(protocol, simulator.url, source)
    driver.aclose = driver.close
    return aclosing(driver)


def callers(world):
    return [(row["user_id"], row["session_id"]) for row in world.usage()]


async def test_pydantic_ai_names_the_user_and_the_conversation(world, simulator):
    async with world.open() as governor, driving(PydanticAi, "chat", simulator, governor) as driver:
        for user in ("ada", "bob"):
            await driver.agent.run("hello", user_id=user, conversation_id=f"{user}'s")
        with refused("IDENTITY_INVALID"):
            await driver.agent.run("hello", user_id="bob", conversation_id="ada's")
    assert callers(world) == [("ada", "ada's"), ("bob", "bob's")]


async def test_a_pydantic_ai_run_leaves_the_providers_clients_open(world, simulator):
    simulator.once("a", Reply(status=429))
    models = {
        route: OpenAIChatModel(route[-1], provider=OpenAIProvider(simulator.url, "none"))
        for route in ROUTES
    }
    async with world.open(**FIRST) as governor:
        await Agent(capabilities=[pydantic_ai.govern(governor, models)]).run("hello")
    closed = [model.client.is_closed() for model in models.values()]
    for model in models.values():
        await model.client.close()
    assert (simulator.models_called, closed) == (["a", "b"], [False, False])


async def test_pydantic_ai_refuses_rivals_and_governs_a_runs_own_model(world, simulator):
    async with world.open(**FIRST) as g, driving(PydanticAi, "chat", simulator, g) as driver:
        a, b = driver.models.values()
        with refused("RECOVERY_OWNER_CONFLICT", "FallbackModel"):
            pydantic_ai.govern(g, {"p:a": FallbackModel(a, b)})
        for rival in (ModelFallback(b), pydantic_ai.govern(g, driver.models)):
            with refused("RECOVERY_OWNER_CONFLICT"):
                await Agent(capabilities=[pydantic_ai.govern(g, driver.models), rival]).run("hi")
        await driver.agent.run("hello", model=b)
    assert simulator.models_called == ["a"]


async def test_langchain_names_the_user_and_the_thread(world, simulator):
    @dataclass
    class Context:
        user_id: str

    async with world.open() as governor, driving(LangChain, "chat", simulator, governor) as driver:
        agent, said = create_agent(driver.model, context_schema=Context), {"messages": ["hello"]}
        thread = {"configurable": {"thread_id": 1}}
        await agent.ainvoke(said, thread, context=Context("ada"))
        streamed = agent.astream(said, thread, context=Context("ada"), stream_mode="messages")
        assert "".join([chunk.text async for chunk, _ in streamed]) == "tok " * 20
        await driver.model.ainvoke("hello", {"configurable": {"user_id": "bob"}})
        assert [
            _ async for _ in driver.model.astream("hello", {"configurable": {"user_id": "eve"}})
        ]
        await driver.model.ainvoke("hello")
        with warnings.catch_warnings(action="ignore"):  # this protocol is in beta
            zoe = {"configurable": {"user_id": "zoe"}}
            assert [_ async for _ in await driver.model.astream_events("hi", zoe, version="v3")]
    assert callers(world) == [
        *[("ada", "1")] * 2,
        ("bob", "user:bob"),
        ("eve", "user:eve"),
        ("local", "user:"),
        ("zoe", "user:zoe"),
    ]


@pytest.mark.parametrize("protocol", ["chat", "anthropic"])
async def test_langchain_structured_output_and_what_it_refuses(world, simulator, protocol):
    class Nothing(pydantic.BaseModel):
        pass

    class Retrying(FakeListChatModel):
        max_retries: int = 2

    simulator.default = Reply(tool="Nothing")
    async with world.open() as g, driving(LangChain, protocol, simulator, g) as driver:
        twice = langchain.govern(g, dict.fromkeys(driver.models, driver.model))
        assert await twice.with_structured_output(Nothing).ainvoke("hello") == Nothing()
        with pytest.raises(NotImplementedError, match="ainvoke"):
            driver.model.invoke("hello")
        with pytest.raises(ValueError, match="cannot set model"):
            await driver.model.ainvoke("hello", model="dear")
        with refused("RECOVERY_OWNER_CONFLICT", "max_retries=0"):
            langchain.govern(g, {"p:a": Retrying(responses=[])})
    assert len(world.usage()) == len(simulator.calls) == 1


@pytest.mark.parametrize("kind", [PydanticAi, LangChain])
async def test_signed_reasoning_stays_with_its_provider(world, simulator, kind):
    simulator.once("a", Reply(status=503))
    simulator.once("b", Reply(tool="look", signature="signed"))
    async with world.open(**FIRST) as g, driving(kind, "anthropic", simulator, g) as driver:
        simulator.once("b", Reply(status=503))
        await driver.use_tools("hello")
    assert simulator.models_called == ["a", "b", "b", "b"]


async def test_the_agents_sdk_keeps_its_totals_and_may_not_retry(world, simulator):
    async with world.open() as governor:
        session = await governor.session("s")
        async with driving(OpenAiAgents, "chat", simulator, session) as driver:
            run = agents.Runner.run_streamed(agents.Agent("x"), "hello", run_config=driver.config)
            assert [_ async for _ in run.stream_events()]
            assert run.context_wrapper.usage.total_tokens == simulator.tokens_served
            retrying = agents.ModelSettings(retry=agents.ModelRetrySettings(max_retries=2))
            with refused("RECOVERY_OWNER_CONFLICT"):
                await driver.run("hello", model_settings=retrying)


async def test_cancelling_a_pydantic_ai_stream_is_charged_and_is_no_failure(world, simulator):
    async with (
        world.open() as governor,
        driving(PydanticAi, "chat", simulator, governor) as driver,
        driver.agent.run_stream("hello") as run,
    ):
        async for _ in run.stream_text(debounce_by=None):
            await run.cancel()
    assert [(row["state"], row["estimated"]) for row in world.usage()] == [("cancelled", 1)]


@pytest.mark.parametrize(("protocol", "streamed"), [("chat", 0), ("chat", 1), ("responses", 0)])
async def test_a_reply_that_langchain_cannot_parse_is_charged(world, simulator, protocol, streamed):
    class Answer(pydantic.BaseModel):
        value: int

    async def ask():
        if streamed:
            return [_ async for _ in driver.model.astream("hello", response_format=Answer)]
        return await driver.model.ainvoke("hello", response_format=Answer)

    simulator.default = Reply(text="not json", input_tokens=500, output_tokens=90)
    async with world.open() as g, driving(LangChain, protocol, simulator, g) as driver:
        with pytest.raises(ValueError, match="expected ident"):
            await ask()
    (row,) = world.usage()
    assert row["estimated"] or (row["input_tokens"], row["output_tokens"]) == (500, 90)
    assert streamed or not row["estimated"]


async def test_no_setting_changes_a_call_after_its_decision(world, simulator):
    async with world.open() as governor:
        async with driving(PydanticAi, "chat", simulator, governor) as driver:
            with pytest.raises(ValueError, match="cannot set model"):
                await driver.agent.run("hi", model_settings={"extra_body": {"model": "b"}})
        async with driving(LangChain, "chat", simulator, governor) as driver:
            with pytest.raises(ValueError, match="cannot set max_tokens"):
                await driver.model.ainvoke("hi", extra_body={"max_tokens": 9999})
            with pytest.raises(TypeError, match="plain chat model"):
                langchain.govern(governor, {"p:a": driver.models["p:a"].bind(temperature=0)})
    assert simulator.calls == []


async def test_a_user_comes_back_after_their_session_was_pruned(world, simulator):
    async with (
        world.open(retention={"session_days": 1}) as governor,
        driving(LangChain, "chat", simulator, governor) as driver,
    ):
        await driver.model.ainvoke("hello")
        world.clock.advance(3 * 86400)
        assert (await governor.admin.prune())["sessions"] == 1
        await driver.model.ainvoke("hello")
    assert len(world.usage()) == 2


async def test_a_slip_in_the_set_up_says_what_to_write(world, simulator):
    with pytest.raises(TypeError, match="async with"), world.open():
        pass
    async with world.open() as governor, clients("chat", simulator.url) as sdk:
        session = await governor.session("s")
        with pytest.raises(TypeError, match="by provider"):
            openai.govern(session, sdk)
        with pytest.raises(TypeError, match="a session first"):
            openai.govern(governor, {"p": sdk})
        with refused("NO_MODEL_MATCHED", r"p:a, .* the harness has \(opnai\)"):
            client = openai.govern(session, {"opnai": sdk})
            await client.chat.completions.create(model="auto", messages=[])


async def test_a_pydantic_ai_model_keeps_its_own_settings(world, simulator):
    async with world.open(credits={"hard_cap": True}) as g, clients("chat", simulator.url) as sdk:
        make = partial(OpenAIChatModel, provider=OpenAIProvider(openai_client=sdk))
        models = {
            "p:a": make("a", settings={"extra_body": {"secret": 1}, "max_tokens": 999}),
            "q:b": make("b", settings={"max_tokens": 50}),
        }
        await Agent(capabilities=[pydantic_ai.govern(g, models, model="q:b")]).run("hello")
    body = simulator.calls[0].body
    assert (body["max_tokens"], "secret" in body) == (50, False)


async def test_a_langchain_model_keeps_its_own_limit_and_tools(world, simulator):
    search = {"type": "web_search_20250305", "name": "web_search", "max_uses": 3}
    async with (
        world.open(credits={"hard_cap": True}) as governor,
        driving(LangChain, "anthropic", simulator, governor) as driver,
    ):
        await driver.model.bind_tools([search]).ainvoke("hello")
        with pytest.raises(ValueError, match="method"):
            driver.model.with_structured_output({"title": "x"}, method="guesswork")
    assert [(c.body["max_tokens"], c.body["tools"]) for c in simulator.calls] == [(999, [search])]


async def test_a_call_inside_a_tool_does_not_take_over_the_turn(world, simulator):
    async def look() -> str:
        """Have a look."""
        return await driver.ask("What is the capital of France?")

    simulator.once("a", Reply(tool="look"))
    async with world.open(**FIRST) as g, driving(LangChain, "chat", simulator, g) as driver:
        said = {"messages": [("user", "```c\nint x;\n```")]}
        await create_agent(driver.model, [look]).ainvoke(said)
    assert [(d["turn"], d["step"], d["task_type"]) for d in world.decisions()] == [
        (1, 1, "coding"),
        (2, 1, "general"),
        (1, 2, "coding"),
    ]


@pytest.mark.parametrize(("model", "replayed"), [("deepseek-reasoner", True), ("other", False)])
async def test_the_agents_sdk_gives_deepseek_its_reasoning_back(world, simulator, model, replayed):
    simulator.once(model, Reply(tool="look", extra={"reasoning_content": "hm"}))
    async with (
        world.open(models={f"p:{model}": {"quality": 95}}) as governor,
        driving(OpenAiAgents, "chat", simulator, await governor.session("s")) as driver,
    ):
        await driver.use_tools("hello")
    assert ("reasoning_content" in simulator.calls[1].body["messages"][1]) == replayed


async def test_langchains_callbacks_see_a_governed_call_once(world, simulator):
    async with world.open() as g, driving(LangChain, "chat", simulator, g) as driver:
        counter = UsageMetadataCallbackHandler()
        await driver.model.ainvoke("hello", {"callbacks": [counter]})
        assert [_ async for _ in driver.model.astream("hello", {"callbacks": [counter]})]
    assert counter.usage_metadata["a"]["total_tokens"] == simulator.tokens_served


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic"])
async def test_pydantic_ai_streams_the_same_events_governed_as_bare(world, simulator, protocol):
    async def events(source):
        async with (
            driving(PydanticAi, protocol, simulator, source) as driver,
            driver.agent.run_stream_events("hello") as stream,
        ):
            return [event.event_kind async for event in stream]

    async with world.open() as governor:
        assert await events(governor) == await events(None)
    assert [row["state"] for row in world.usage()] == ["completed"]


async def test_what_a_pydantic_ai_stream_delivered_is_counted_once(world, simulator):
    simulator.once("a", Reply(output_tokens=300, fault="hang", fault_after=300))
    async with (
        world.open(**FIRST) as governor,
        driving(PydanticAi, "chat", simulator, governor) as driver,
        driver.agent.run_stream("hello") as run,
    ):
        async for text in run.stream_text(debounce_by=None):
            if len(text) == 1200:
                await run.cancel()
    assert [row["output_tokens"] for row in world.usage()] == [300]
