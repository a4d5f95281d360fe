"""Govern the `openai` package, and any endpoint that speaks its protocols."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from . import needing

with needing("openai"):
    import openai
    from openai.resources.chat.completions import AsyncCompletions, Completions
    from openai.resources.responses import AsyncResponses, Responses

from .. import blocking
from ..core.attempt import Attempt
from ..core.session import Session
from ..protocol.host import AuxiliaryCall, Complete
from . import sdk
from .apis import Api, chat, responses
from .blocking_stream import BlockingStream
from .streaming import Stream


def govern(session: Session | blocking.Session, clients: Mapping[str, Any]) -> "GovernedOpenAI":
    """A stand-in for `AsyncOpenAI`, or with a blocking session for `OpenAI`.

    `clients` maps the policy's provider names to real clients.
    """
    return GovernedOpenAI(sdk.Door(_SDK, session, clients))


def completer(clients: Mapping[str, Any]) -> Complete:
    """A `Harness.complete` on these async clients. `govern` needs none: it uses its own."""
    complete: Complete = sdk.completer(_SDK, sdk.bare_clients(_SDK, clients, False), False)
    return complete


class GovernedOpenAI(sdk.Governed):
    """`chat.completions` and `responses`, each with the SDK's `create`, `parse` and `stream`."""

    def __init__(self, door: sdk.Door) -> None:
        super().__init__(door)
        self.chat = SimpleNamespace(completions=self._methods(AsyncCompletions, Completions))
        self.responses = self._methods(AsyncResponses, Responses)


class _AsyncStream(Stream[Any], openai.AsyncStream[Any]):  # type: ignore[misc, override]
    pass


class _Stream(BlockingStream[Any], openai.Stream[Any]):  # type: ignore[override]
    pass


def _limit_key(client: Any, api: Api) -> str:
    """OpenAI's newer models take only the newer name, and many other servers only the older."""
    return api.LIMIT_KEYS[-1 if client.base_url.host == "api.openai.com" else 0]


def _ask(client: Any, attempt: Attempt, call: AuxiliaryCall) -> Any:
    return client.chat.completions.create(
        model=attempt.model,
        messages=[
            {"role": "system", "content": call.system},
            {"role": "user", "content": call.text},
        ],
        temperature=call.temperature,
        **{_limit_key(client, chat): attempt.max_output_tokens},
    )


def _answer(attempt: Attempt, completion: Any) -> str:
    chat.read_reply(attempt, completion)
    return str(completion.choices[0].message.content or "")


_SDK = sdk.Sdk(
    (openai.AsyncOpenAI, openai.OpenAI),
    (_AsyncStream, _Stream),
    (openai.Omit, openai.NotGiven),
    openai.DEFAULT_TIMEOUT,
    {"/chat/completions": chat, "/responses": responses},
    _limit_key,
    _ask,
    _answer,
)
