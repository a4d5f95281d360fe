"""Keep each decision in the conversation's own log, before its call is made."""

import os
from pathlib import Path

import anyio

from llm_governor import Harness, Usage, open_governor

LOG = Path("conversation.log")


def append_decision(decision):
    with LOG.open("a", encoding="utf-8") as file:
        print(decision.id, decision.route_id, decision.decision_hash, file=file, flush=True)
        os.fsync(file.fileno())
    return True


def has_decision(decision):
    return LOG.exists() and decision.decision_hash in LOG.read_text("utf-8")


async def main():
    harness = Harness(append_decision=append_decision, has_decision=has_decision)
    async with open_governor(
        {"models": {"acme:large": {}}}, database="conversation_log.db", harness=harness
    ) as governor:
        session = await governor.session("chat-42", user="ada")
        async for attempt in session.request("Hello", model="acme:large"):
            async with attempt:
                print("Logged before the call:", has_decision(attempt.decision))
                attempt.report(Usage(input_tokens=5, output_tokens=9))


anyio.run(main)
