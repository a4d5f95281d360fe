"""Govern a pydantic-ai agent."""

import asyncio
import os

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from llm_governor import open_governor
from llm_governor.harness.pydantic_ai import govern
from llm_governor.simulator import Simulator

os.environ.update(PYDANTIC_AI_NO_BANNER="1", PYDANTIC_AI_NO_VERSION_CHECK="1")
CONFIG = {"routing": {"default": "auto"}, "models": {"openai:example-model": {"quality": 95}}}


async def main(url):
    # For a real provider: OpenAIChatModel("example-model"), and no simulator.
    model = OpenAIChatModel("example-model", provider=OpenAIProvider(base_url=url, api_key="none"))
    async with open_governor(CONFIG, database="with_pydantic_ai.db") as governor:
        agent = Agent(capabilities=[govern(governor, {"openai:example-model": model})])
        result = await agent.run("Name three rivers.", user_id="ada", conversation_id="chat-42")
        print(result.output)


with Simulator() as simulator:
    asyncio.run(main(simulator.url))
