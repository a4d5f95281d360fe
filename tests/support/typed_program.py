"""A user's program, for a type checker to read. It is never run.

Each `type: ignore` marks a mistake that the checker must find, since an unused one is an error.
"""

from typing import assert_type

from anthropic import Anthropic, AsyncAnthropic, AsyncAnthropicBedrock
from anthropic.types import Message
from openai import AsyncOpenAI, AsyncStream, OpenAI, Stream
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response

from llm_governor import Decision, Harness, Principal, Usage, blocking, open_governor
from llm_governor.harness import anthropic, openai


class City:
    name: str


async def asynchronous() -> None:
    harness = Harness(complete=openai.completer({"p": AsyncOpenAI()}))
    async with open_governor("governor.yml", harness=harness) as governor:
        session = await governor.session("s", user="ada")
        async for attempt in session.request("hello"):
            async with attempt:
                attempt.report(Usage(input_tokens=1))
        assert_type((await governor.admin.health()).ok, bool)

        client = openai.govern(session, {"p": AsyncOpenAI()})
        completions = client.chat.completions
        assert_type(await completions.create(model="auto", messages=[]), ChatCompletion)
        stream = await completions.create(model="auto", messages=[], stream=True)
        assert_type(stream, AsyncStream[ChatCompletionChunk])
        parsed = await completions.parse(model="auto", messages=[], response_format=City)
        assert_type(parsed.choices[0].message.parsed, City | None)
        assert_type(await client.responses.create(input="hello"), Response)

        claude = anthropic.govern(session, {"p": AsyncAnthropic(), "q": AsyncAnthropicBedrock()})
        assert_type(await claude.messages.create(model="auto", messages=[], max_tokens=9), Message)
        async with claude.messages.stream(model="auto", messages=[], max_tokens=9) as events:
            assert_type(await events.get_final_text(), str)


def synchronous() -> None:
    with blocking.open_governor("governor.yml") as governor, governor.subscribe(10) as events:
        session = governor.session("s", user="ada")
        assert_type(session.child("c"), blocking.Session)
        assert_type(session.last_decision, Decision | None)
        assert_type(session.task("job", max_tokens=9).status().tokens, int)
        session.select("auto", expected_revision=session.selection_revision)
        for attempt in session.request("hello", model="auto"):
            with attempt:
                attempt.output(attempt.model)
                attempt.report(Usage(input_tokens=1), finish="stop")
        print(next(events), governor.classify("hello").task_type)
        admin = governor.admin.acting_as(Principal("bob", ["governor.manage"]))
        assert_type(admin.update_user("ada", monthly_credits=1), int)
        assert_type(admin.health().problems, tuple[str, ...])
        governor.supervisor.kill("router")

        client = openai.govern(session, {"p": OpenAI()})
        assert_type(client.chat.completions.create(model="auto", messages=[]), ChatCompletion)
        stream = client.chat.completions.create(model="auto", messages=[], stream=True)
        assert_type(stream, Stream[ChatCompletionChunk])
        claude = anthropic.govern(session, {"p": Anthropic()})
        assert_type(claude.messages.create(model="auto", messages=[], max_tokens=9), Message)

        governor.session("s", usr="ada")  # type: ignore[call-arg]
        session.request(1)  # type: ignore[arg-type]
        admin.usage(limit="9")  # type: ignore[arg-type]
        openai.govern(session, {"p": AsyncOpenAI()})  # type: ignore[dict-item]
        client.batches = None  # type: ignore[attr-defined]
