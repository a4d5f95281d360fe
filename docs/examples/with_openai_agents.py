"""Govern the OpenAI Agents SDK."""

import asyncio

from agents import Agent, RunConfig, Runner
from openai import AsyncOpenAI

from llm_governor import open_governor
from llm_governor.harness.openai_agents import govern
from llm_governor.simulator import Simulator

CONFIG = {"routing": {"default": "auto"}, "models": {"openai:example-model": {"quality": 95}}}


async def main(url):
    # For a real provider: AsyncOpenAI(), and no simulator.
    async with (
        AsyncOpenAI(base_url=url, api_key="none") as sdk,
        open_governor(CONFIG, database="with_openai_agents.db") as governor,
    ):
        model = govern(await governor.session("chat-42", user="ada"), {"openai": sdk})
        config = RunConfig(model=model, tracing_disabled=True)
        result = await Runner.run(Agent("Geographer"), "Name three rivers.", run_config=config)
        print(result.final_output)


with Simulator() as simulator:
    asyncio.run(main(simulator.url))
