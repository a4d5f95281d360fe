"""Govern the `openai` package, and any endpoint that speaks its protocol."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Literal, overload

from openai import AsyncOpenAI, AsyncStream, NotGiven, Omit
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from ..attempt import Attempt
from ..protocol.host import AuxiliaryCall, Complete
from ..session import Session
from . import chat
from .streaming import Stream

# `extra_body` overrides the arguments, so these would change the call after it was decided.
_GOVERNED_KEYS = {"model", "models", "messages", "stream", "stream_options"}
_LIMIT_KEYS = ("max_completion_tokens", "max_tokens")
_CHOICE_KEYS = {"tools": "tool_choice", "functions": "function_call"}


def govern(session: Session, clients: "Mapping[str, AsyncOpenAI | Governed]") -> "Governed":
    """A stand-in for `AsyncOpenAI`. `clients` maps the policy's provider names to real clients."""
    return Governed(session, {name: _bare(name, client) for name, client in clients.items()})


def completer(clients: "Mapping[str, AsyncOpenAI | Governed]") -> Complete:
    """A `Harness.complete` on these clients. `govern` needs none: it uses its own."""
    return partial(_complete, {name: _bare(name, client) for name, client in clients.items()})


async def _complete(
    clients: Mapping[str, AsyncOpenAI], attempt: Attempt, call: AuxiliaryCall
) -> str:
    client = clients[attempt.provider]
    # OpenAI's newer models take only the newer name, and many compatible servers only the older.
    limit: dict[str, Any] = {
        _LIMIT_KEYS[client.base_url.host != "api.openai.com"]: attempt.max_output_tokens
    }
    completion = await client.chat.completions.create(
        model=attempt.model,
        messages=[
            {"role": "system", "content": call.system},
            {"role": "user", "content": call.text},
        ],
        temperature=call.temperature,
        **limit,
    )
    chat.read_completion(attempt, completion)
    return str(completion.choices[0].message.content or "")


def _bare(provider: str, client: object) -> AsyncOpenAI:
    """A copy that never retries. One that is governed already is unwrapped, to be billed once."""
    if isinstance(client, Governed):
        inner = client._clients
        if provider not in inner and len(inner) != 1:
            raise ValueError(f"the governed client given for {provider!r} has no such provider")
        return inner.get(provider) or next(iter(inner.values()))
    if not isinstance(client, AsyncOpenAI):
        raise TypeError(f"{provider!r} needs an AsyncOpenAI, not {type(client).__name__}")
    return client.with_options(max_retries=0)


class Governed:
    """Has only the methods that it governs, so that no call slips past the ledger."""

    def __init__(self, session: Session, clients: dict[str, AsyncOpenAI]) -> None:
        self._clients = clients
        self.chat = Chat(Completions(session, clients))


class Chat:
    def __init__(self, completions: "Completions") -> None:
        self.completions = completions


class ChatStream(Stream[ChatCompletionChunk], AsyncStream[ChatCompletionChunk]):  # type: ignore[override]
    pass


def _replayable(value: Any) -> Any:
    """A generator would be empty by the time that it was sent."""
    if isinstance(value, Iterator):
        value = list(value)
    if isinstance(value, list):
        return [_replayable(item) for item in value]
    if isinstance(value, dict) and any(isinstance(item, Iterator) for item in value.values()):
        return {key: _replayable(item) for key, item in value.items()}
    return value


class Completions:
    def __init__(self, session: Session, clients: dict[str, AsyncOpenAI]) -> None:
        self._session = session
        self._clients = clients
        self._providers = frozenset(clients)
        self._complete = partial(_complete, clients)

    @overload
    async def create(
        self, *, stream: Literal[True], model: str | None = None, **arguments: Any
    ) -> AsyncStream[ChatCompletionChunk]: ...

    @overload
    async def create(
        self, *, stream: Literal[False] = False, model: str | None = None, **arguments: Any
    ) -> ChatCompletion: ...

    async def create(
        self, *, stream: bool = False, model: str | None = None, **arguments: Any
    ) -> Any:
        """As the SDK's. `model` is a route, "auto", or left out for the session's selection."""
        given = {
            name: _replayable(value)
            for name, value in arguments.items()
            if not isinstance(value, Omit | NotGiven)
        }
        if "messages" not in given:
            raise TypeError("create() needs messages=")
        if overridden := _GOVERNED_KEYS.intersection(given.get("extra_body") or ()):
            raise ValueError(f"extra_body cannot set {', '.join(sorted(overridden))}")
        limits = [name for name in _LIMIT_KEYS if given.get(name) is not None]
        # With several choices the limit bounds each one, so it says too little about the whole.
        limit = given[limits[0]] if limits and (given.get("n") or 1) == 1 else None
        prompt = chat.read_prompt(
            given["messages"], given.get("tools") or given.get("functions") or ()
        )
        request = self._session.request(
            prompt,
            model=model,
            max_output_tokens=limit,
            providers=self._providers,
            complete=self._complete,
        )

        async def call(attempt: Attempt, **extra: Any) -> Any:
            attempt.own_timeout = given.get("timeout") is not None
            if attempt.max_output_tokens is not None:
                extra |= dict.fromkeys(limits, attempt.max_output_tokens)
            if attempt.finalize:
                # The tools stay declared, since the history refers to them.
                extra |= {key: "none" for name, key in _CHOICE_KEYS.items() if given.get(name)}
            completions = self._clients[attempt.provider].chat.completions
            return await completions.create(**{**given, **extra, "model": attempt.model})

        if stream:
            options = given.get("stream_options") or {}

            async def open_stream(attempt: Attempt) -> tuple[Any, chat.ChunkReader]:
                with_usage = {**options, "include_usage": True}
                upstream = await call(attempt, stream=True, stream_options=with_usage)
                return upstream, chat.ChunkReader(
                    attempt, show_usage=options.get("include_usage", False)
                )

            return await ChatStream(request, open_stream).open()

        async for attempt in request:
            async with attempt:
                completion = await call(attempt)
                chat.read_completion(attempt, completion)
        return completion
