"""Govern a LangChain agent."""

import asyncio

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from llm_governor import open_governor
from llm_governor.harness.langchain import govern
from llm_governor.simulator import Simulator

CONFIG = {"routing": {"default": "auto"}, "models": {"openai:example-model": {"quality": 95}}}


async def main(url):
    # For a real provider: ChatOpenAI(model="example-model", max_retries=0), and no simulator.
    model = ChatOpenAI(model="example-model", max_retries=0, base_url=url, api_key="none")
    async with open_governor(CONFIG, database="with_langchain.db") as governor:
        agent = create_agent(govern(governor, {"openai:example-model": model}))
        caller = {"configurable": {"user_id": "ada", "thread_id": "chat-42"}}
        result = await agent.ainvoke({"messages": ["Name three rivers."]}, caller)
        print(result["messages"][-1].text)


with Simulator() as simulator:
    asyncio.run(main(simulator.url))
