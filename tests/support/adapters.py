"""Each harness behind one small interface, for the contract suite and the benchmark.

With `session=None` a driver is the bare harness on model `a`.
"""

from contextlib import aclosing
from functools import partial

import anyio

IMAGE = "data:image/png;base64,iVBORw0KGgo="
ROUTES = ("p:a", "q:b")


def look() -> str:
    """Have a look."""
    return "nothing yet"


def clients(protocol, url, blocking=False, **options):
    if protocol == "anthropic":
        import anthropic

        kind = anthropic.Anthropic if blocking else anthropic.AsyncAnthropic
        return kind(base_url=url.removesuffix("/v1"), api_key="none", **options)
    import openai

    return (openai.OpenAI if blocking else openai.AsyncOpenAI)(
        base_url=url, api_key="none", **options
    )


class Sdk:
    """`protocol` is chat, responses or anthropic."""

    blocking = False

    def __init__(self, protocol, url, session):
        self.protocol, self.sdk = protocol, clients(protocol, url, self.blocking)
        if protocol == "anthropic":
            from llm_governor.harness.anthropic import govern
        else:
            from llm_governor.harness.openai import govern
        self.client = govern(session, {"p": self.sdk, "q": self.sdk}) if session else self.sdk
        self.model = "auto" if session else "a"

    async def close(self):
        await self.sdk.close()

    def create(self, content, limit=None, history=(), **options):
        said = [{"role": "user", "content": content}, *history]
        if self.protocol == "anthropic":
            create = partial(self.client.messages.create, messages=said, max_tokens=limit or 999)
        elif self.protocol == "chat":
            options |= {"max_tokens": limit} if limit else {}
            create = partial(self.client.chat.completions.create, messages=said)
        else:
            options |= {"max_output_tokens": limit} if limit else {}
            create = partial(self.client.responses.create, input=said)
        return self.wait(partial(create, model=self.model, **options))

    def wait(self, create):
        return create()

    async def ask(self, text, limit=None):
        reply = await self.create(text, limit)
        if self.protocol == "chat":
            return reply.choices[0].message.content
        return reply.content[0].text if self.protocol == "anthropic" else reply.output_text

    def piece(self, event):
        if self.protocol == "chat":
            return event.choices[0].delta.content
        delta = getattr(event, "delta", None)
        return getattr(delta, "text", None) if self.protocol == "anthropic" else delta

    async def stream(self, text):
        async with await self.create(text, stream=True) as stream:
            async for event in stream:
                if piece := self.piece(event):
                    yield piece

    async def show_image(self):
        block = {
            "chat": {"type": "image_url", "image_url": {"url": IMAGE}},
            "responses": {"type": "input_image", "image_url": IMAGE},
            "anthropic": {"type": "image", "source": {"type": "url", "url": IMAGE}},
        }
        await self.create([block[self.protocol]])

    async def use_tools(self, text):
        history, schema = [], {"type": "object", "properties": {}}
        tool = {
            "chat": {"type": "function", "function": {"name": "look", "parameters": schema}},
            "responses": {"type": "function", "name": "look", "parameters": schema},
            "anthropic": {"name": "look", "input_schema": schema},
        }[self.protocol]
        while True:
            reply = await self.create(text, history=history, tools=[tool])
            if self.protocol == "chat" and (said := reply.choices[0].message).tool_calls:
                history += [said, {"role": "tool", "tool_call_id": "1", "content": look()}]
            elif self.protocol == "responses" and reply.output[0].type == "function_call":
                result = {"type": "function_call_output", "call_id": "1", "output": look()}
                history += [*reply.output, result]
            elif self.protocol == "anthropic" and reply.stop_reason == "tool_use":
                result = {"type": "tool_result", "tool_use_id": "1", "content": look()}
                history += [{"role": "assistant", "content": reply.content}]
                history += [{"role": "user", "content": [result]}]
            else:
                return


class BlockingSdk(Sdk):
    blocking = True

    async def close(self):
        self.sdk.close()

    def wait(self, create):
        return anyio.to_thread.run_sync(create)

    async def stream(self, text):
        with await self.create(text, stream=True) as stream:
            while event := await anyio.to_thread.run_sync(next, stream, None):
                if piece := self.piece(event):
                    yield piece


class PydanticAi:
    def __init__(self, protocol, url, session):
        from pydantic_ai import Agent
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
        from pydantic_ai.providers.anthropic import AnthropicProvider
        from pydantic_ai.providers.openai import OpenAIProvider

        from llm_governor.harness.pydantic_ai import govern

        self.sdk = clients(protocol, url)
        if protocol == "anthropic":
            make = partial(
                AnthropicModel,
                provider=AnthropicProvider(anthropic_client=self.sdk),
                settings={"max_tokens": 999},
            )
        else:
            kind = OpenAIChatModel if protocol == "chat" else OpenAIResponsesModel
            make = partial(kind, provider=OpenAIProvider(openai_client=self.sdk))
        self.models = {route: make(route[-1]) for route in ROUTES}
        options = (
            {"capabilities": [govern(session, self.models)]} if session else {"model": make("a")}
        )
        self.agent, self.handy = Agent(**options), Agent(tools=[look], **options)

    async def close(self):
        await self.sdk.close()

    async def ask(self, text, limit=None):
        return (await self.agent.run(text, model_settings=limit and {"max_tokens": limit})).output

    async def stream(self, text):
        async with self.agent.run_stream(text) as run:
            async for piece in run.stream_text(delta=True, debounce_by=None):
                yield piece

    async def show_image(self):
        from pydantic_ai import BinaryContent

        await self.agent.run([BinaryContent.from_data_uri(IMAGE)])

    async def use_tools(self, text):
        await self.handy.run(text)


class LangChain:
    def __init__(self, protocol, url, session):
        from langchain_anthropic import ChatAnthropic
        from langchain_openai import ChatOpenAI

        from llm_governor.harness.langchain import govern

        if protocol == "anthropic":
            make = partial(ChatAnthropic, base_url=url.removesuffix("/v1"), max_tokens=999)
        else:
            make = partial(ChatOpenAI, base_url=url, use_responses_api=protocol == "responses")
        self.models = {r: make(model=r[-1], api_key="none") for r in ROUTES}
        self.model = govern(session, self.models) if session else self.models["p:a"]

    async def close(self):
        for model in self.models.values():
            await (getattr(model, "root_async_client", None) or model._async_client).close()

    async def ask(self, text, limit=None):
        return (await self.model.ainvoke(text, **({"max_tokens": limit} if limit else {}))).text

    async def stream(self, text):
        async with aclosing(self.model.astream(text)) as chunks:
            async for chunk in chunks:
                if chunk.text:
                    yield chunk.text

    async def show_image(self):
        block = {"type": "image_url", "image_url": {"url": IMAGE}}
        await self.model.ainvoke([{"role": "user", "content": [block]}])

    async def use_tools(self, text):
        from langchain.agents import create_agent

        await create_agent(self.model, [look]).ainvoke({"messages": [("user", text)]})


class OpenAiAgents:
    def __init__(self, protocol, url, session):
        import agents

        from llm_governor.harness.openai_agents import govern

        self.sdk, self.agents = clients(protocol, url), agents
        if session:
            api = "responses" if protocol == "responses" else "chat_completions"
            model = govern(session, {"p": self.sdk, "q": self.sdk}, api=api)
        elif protocol == "responses":
            model = agents.OpenAIResponsesModel("a", self.sdk)
        else:
            model = agents.OpenAIChatCompletionsModel("a", self.sdk)
        self.config = agents.RunConfig(model=model, tracing_disabled=True)

    async def close(self):
        await self.sdk.close()

    def run(self, said, **options):
        return self.agents.Runner.run(
            self.agents.Agent("x", **options), said, run_config=self.config
        )

    async def ask(self, text, limit=None):
        settings = self.agents.ModelSettings(max_tokens=limit)
        return (await self.run(text, model_settings=settings)).final_output

    async def stream(self, text):
        run = self.agents.Runner.run_streamed(self.agents.Agent("x"), text, run_config=self.config)
        try:
            async for event in run.stream_events():
                if (
                    getattr(getattr(event, "data", None), "type", "")
                    == "response.output_text.delta"
                ):
                    yield event.data.delta
        finally:
            run.cancel()

    async def show_image(self):
        await self.run([{"role": "user", "content": [{"type": "input_image", "image_url": IMAGE}]}])

    async def use_tools(self, text):
        await self.run(text, tools=[self.agents.function_tool(look)])


async def answer(driver, streamed):
    if not streamed:
        return await driver.ask("hello")
    return "".join([piece async for piece in driver.stream("hello")])


PROTOCOLS = ("chat", "responses", "anthropic")
DRIVERS = {
    f"{kind.__name__}-{protocol}": (kind, protocol)
    for kind in (Sdk, BlockingSdk, PydanticAi, LangChain, OpenAiAgents)
    for protocol in PROTOCOLS
    if (kind, protocol) != (OpenAiAgents, "anthropic")
}
