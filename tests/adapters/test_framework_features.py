"""What a framework's model can do when bare, it can when governed. Or else it is refused."""

import json
import threading
from contextlib import AsyncExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import botocore.config
import botocore.session
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import UsageMetadataCallbackHandler
from langchain_core.language_models import SimpleChatModel
from langchain_core.rate_limiters import BaseRateLimiter
from langchain_openai import ChatOpenAI
from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.capabilities import FileUnderstanding
from pydantic_ai.exceptions import UserError
from pydantic_ai.models.openai import OpenAICompaction, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider
from support import call, on_asyncio, refused, sdk_warnings
from support.provider_cases import HARD_CAP, first_model

from llm_governor.harness import pydantic_ai
from llm_governor.harness.langchain import govern
from llm_governor.simulator import Reply

pytestmark = [pytest.mark.anyio, on_asyncio, sdk_warnings]
BEST = {"routing": {"default": "quality_first"}}
HELLO = {"messages": [("user", "hello")]}


class City(BaseModel):
    name: str


@pytest.fixture
async def closing():
    async with AsyncExitStack() as stack:
        yield stack.push_async_callback


@pytest.fixture
def gpt(simulator, closing):
    def make(name, **options):
        model = ChatOpenAI(model=name, base_url=simulator.url, api_key="none", **options)
        closing(model.root_async_client.close)
        return model

    return make


@pytest.fixture
def claude(simulator, closing):
    def make(name):
        url = simulator.url.removesuffix("/v1")
        model = ChatAnthropic(model=name, base_url=url, api_key="none", max_tokens=99)
        closing(model._async_client.close)
        return model

    return make


@pytest.fixture
def failing():
    """A server for any protocol. It keeps the bodies that it gets, and answers each with 503."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            body = json.dumps({"error": {"code": 503, "message": "busy"}}).encode()
            self.send_response(503)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def other_model(kind, url):
    """And the path to the output limit in its body."""
    if kind == "groq":
        from langchain_groq import ChatGroq

        return ChatGroq(model="a", base_url=url, api_key="none"), ["max_tokens"]
    if kind == "ollama":
        from langchain_ollama import ChatOllama

        return ChatOllama(model="a", base_url=url), ["options", "num_predict"]
    from langchain_google_genai import ChatGoogleGenerativeAI

    model = ChatGoogleGenerativeAI(model="a", base_url=url, api_key="none")
    return model, ["generationConfig", "maxOutputTokens"]


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", ["groq", "ollama", "google"])
async def test_other_providers_get_their_own_limit_and_fall_back(
    world, simulator, gpt, failing, kind
):
    model, path = other_model(kind, failing.url)
    async with world.open(**BEST, **HARD_CAP) as governor:
        await govern(governor, {"p:a": model, "q:b": gpt("b")}).ainvoke("hello")
    (sent,) = failing.bodies
    for key in path:
        sent = sent[key]
    assert (sent, [row["http_status"] for row in world.usage()]) == (1000, [503, None])


async def test_botocores_errors_are_understood(world, failing):
    client = botocore.session.get_session().create_client(
        "bedrock-runtime",
        region_name="none",
        endpoint_url=failing.url,
        aws_access_key_id="none",
        aws_secret_access_key="none",
        config=botocore.config.Config(retries={"total_max_attempts": 1}),
    )
    with pytest.raises(client.exceptions.ClientError) as caught:
        client.converse(modelId="a", messages=[])
    client.close()
    async with world.open(**BEST) as governor:
        served = await call(await governor.session("s"), fail={"p:a": caught.value})
    assert (served.route, world.usage()[0]["http_status"]) == ("q:b", 503)


async def test_a_model_under_anothers_name_needs_same_as(world, simulator, gpt, sdk):
    dear = OpenAIResponsesModel("dear", provider=OpenAIProvider(openai_client=sdk))
    async with world.open() as governor:
        with pytest.raises(ValueError, match="same_as: p:dear"):
            govern(governor, {"p:a": gpt("dear")})
        with pytest.raises(ValueError, match="same_as: p:dear"):
            pydantic_ai.govern(governor, {"p:a": dear})
    world.database = str(world.folder / "other.db")
    async with world.open(**first_model(same_as="p:dear")) as governor:
        await govern(governor, {"p:a": gpt("dear")}).ainvoke("hello")
    assert simulator.models_called == ["dear"]


async def test_fallback_middleware_cannot_reach_an_ungoverned_model(world, simulator, gpt):
    async with world.open() as governor:
        model = govern(governor, {"p:a": gpt("a")})
        agent = create_agent(model, middleware=[ModelFallbackMiddleware(gpt("b"))])
        with refused("RECOVERY_OWNER_CONFLICT"):
            await agent.ainvoke(HELLO)
    assert simulator.calls == []


async def test_prompt_caching_marks_only_what_goes_to_anthropic(world, simulator, gpt, claude):
    simulator.once("a", Reply(status=529))
    middleware = [AnthropicPromptCachingMiddleware(unsupported_model_behavior="raise")]
    async with world.open(**BEST) as governor:
        model = govern(governor, {"p:a": claude("a"), "q:b": gpt("b")})
        await create_agent(model, system_prompt="Be brief.", middleware=middleware).ainvoke(HELLO)
        for ungoverned in (model.invoke, lambda text: list(model.stream(text))):
            with pytest.raises(NotImplementedError):
                ungoverned("hello")
    assert ["cache_control" in json.dumps(each.body) for each in simulator.calls] == [True, False]


@pytest.mark.parametrize("include_raw", [False, True])
@pytest.mark.parametrize("falls_back", [False, True])
async def test_structured_output_by_the_models_own_method(
    world, simulator, gpt, claude, include_raw, falls_back
):
    simulator.default = Reply(text='{"name": "Oslo"}')
    simulator.once("a", *[Reply(status=500)] * falls_back)
    async with world.open(**BEST) as governor:
        model = govern(governor, {"p:a": gpt("a"), "q:b": claude("b")})
        chain = model.with_structured_output(City, method="json_schema", include_raw=include_raw)
        found = await chain.ainvoke("Name a city.")
    assert (found["parsed"] if include_raw else found) == City(name="Oslo")
    assert all("json_schema" in json.dumps(each.body) for each in simulator.calls)
    assert world.spent() == simulator.tokens_served / 1000


async def test_a_models_rate_limiter_cache_and_callbacks_apply(world, simulator, gpt):
    class Limiter(BaseRateLimiter):
        asked = 0

        def acquire(self, **_):
            raise AssertionError

        async def aacquire(self, **_):
            self.asked += 1

    limiter, handler = Limiter(), UsageMetadataCallbackHandler()
    real = gpt("a", rate_limiter=limiter, cache=InMemoryCache(), callbacks=[handler])
    async with world.open() as governor:
        model = govern(governor, {"p:a": real})
        await model.ainvoke("hello")
        assert handler.usage_metadata["a"]["total_tokens"] == simulator.tokens_served
        await model.ainvoke("hello")
    assert (len(simulator.calls), len(world.usage()), limiter.asked) == (1, 1, 1)


async def test_a_providers_compaction_is_billed(world, simulator, sdk, caplog):
    item = {"id": "c", "type": "compaction", "encrypted_content": "sealed"}
    usage = {"input_tokens": 700, "output_tokens": 70, "total_tokens": 770}
    compacted = {"id": "r", "object": "response.compaction", "output": [item], "usage": usage}
    simulator.once("a", Reply(), Reply(body=json.dumps(compacted)))
    model = OpenAIResponsesModel("a", provider=OpenAIProvider(openai_client=sdk))
    async with world.open() as governor:
        governed = pydantic_ai.govern(governor, {"p:a": model})
        agent = Agent(capabilities=[governed, OpenAICompaction(message_count_threshold=2)])
        first = await agent.run("hello")
        await agent.run("and again", message_history=first.all_messages())
    billed = [row for row in world.usage() if row["state"] == "completed"]
    assert (len(simulator.calls), len(billed), caplog.messages) == (3, 3, [])
    assert world.spent() == pytest.approx((simulator.tokens_served + 770) / 1000)


async def test_a_capability_with_a_model_of_its_own_is_refused(world, simulator, sdk):
    model = OpenAIResponsesModel("a", provider=OpenAIProvider(openai_client=sdk))
    async with world.open() as governor:
        own = FileUnderstanding(fallback_subagent_model=model)
        agent = Agent(capabilities=[pydantic_ai.govern(governor, {"p:a": model}), own])
        with pytest.raises(UserError, match="FileUnderstanding would call a model of its own"):
            await agent.run("hello")
    assert simulator.calls == []


async def test_a_call_that_never_passes_the_rate_limiter_is_free(world, gpt):
    class Closed(BaseRateLimiter):
        acquire = None

        async def aacquire(self, **_):
            raise TimeoutError

    async with world.open() as governor:
        with pytest.raises(TimeoutError):
            await govern(governor, {"p:a": gpt("a", rate_limiter=Closed())}).ainvoke("hello")
    assert [(row["state"], row["credit_nanos"]) for row in world.usage()] == [("not_dispatched", 0)]


async def test_a_model_that_cannot_stream_gives_one_chunk(world):
    class Plain(SimpleChatModel):
        @property
        def _llm_type(self):
            return "plain"

        def _call(self, *_, **__):
            return "hello"

    async with world.open() as governor:
        model = govern(governor, {"p:a": Plain()})
        assert [chunk.text async for chunk in model.astream("hello")] == ["hello"]


async def test_a_provider_that_reopens_its_client_is_followed(world, simulator):
    provider = OpenAIProvider(base_url=simulator.url, api_key="none")
    model = OpenAIResponsesModel("a", provider=provider)
    async with world.open() as governor:
        agent = Agent(capabilities=[pydantic_ai.govern(governor, {"p:a": model})])
        for _ in range(2):
            async with model:
                await agent.run("hello")
    assert world.spent() == simulator.tokens_served / 1000 > 0
