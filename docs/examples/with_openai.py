"""Govern the `openai` package."""

import anyio
from openai import AsyncOpenAI

from llm_governor import open_governor
from llm_governor.harness.openai import govern
from llm_governor.simulator import Simulator

CONFIG = {"models": {"openai:example-model": {"quality": 95}}}


async def main(url):
    # For a real provider: AsyncOpenAI(), and no simulator.
    async with (
        AsyncOpenAI(base_url=url, api_key="none") as sdk,
        open_governor(CONFIG, database="with_openai.db") as governor,
    ):
        session = await governor.session("chat-42", user="ada")
        client = govern(session, {"openai": sdk})
        messages = [{"role": "user", "content": "Name three rivers."}]
        reply = await client.chat.completions.create(model="auto", messages=messages)
        print(reply.model, "used", reply.usage.total_tokens, "tokens")


with Simulator() as simulator:
    anyio.run(main, simulator.url)
