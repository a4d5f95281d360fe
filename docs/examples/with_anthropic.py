"""Govern the `anthropic` package, from a synchronous program."""

from anthropic import Anthropic

from llm_governor.blocking import open_governor
from llm_governor.harness.anthropic import govern
from llm_governor.simulator import Simulator

CONFIG = {"models": {"anthropic:example-model": {"quality": 95}}}

with (
    # For a real provider: Anthropic(), its model's id above, and no simulator.
    Simulator() as simulator,
    Anthropic(base_url=simulator.url.removesuffix("/v1"), api_key="none") as sdk,
    open_governor(CONFIG, database="with_anthropic.db") as governor,
):
    client = govern(governor.session("chat-42", user="ada"), {"anthropic": sdk})
    messages = [{"role": "user", "content": "Name three rivers."}]
    with client.messages.stream(model="auto", messages=messages, max_tokens=200) as stream:
        print(*stream.text_stream, sep="")
