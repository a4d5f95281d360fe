"""Govern the `openai` package, and any endpoint that speaks its protocols."""

from collections.abc import Mapping
from typing import Any, Generic, TypeVar, overload

from . import needing

with needing("openai"):
    import openai
    from openai.resources.chat.completions import AsyncCompletions, Completions
    from openai.resources.responses import AsyncResponses, Responses

from .. import blocking
from ..core.attempt import Attempt
from ..core.session import Session
from ..protocol.host import AuxiliaryCall
from . import sdk
from .apis import Api, chat, responses
from .sdk import ClientProxy, Completer, GovernedClient, Methods, Sdk
from .streaming.asynchronous import AsyncStream
from .streaming.blocking import BlockingStream

__all__ = [
    "AsyncGovernedOpenAI",
    "Chat",
    "Completer",
    "GovernedOpenAI",
    "Methods",
    "completer",
    "govern",
]

M = TypeVar("M")


class Chat(Generic[M]):
    """A governed client's `chat`, which has only `completions`."""

    def __init__(self, completions: M) -> None:
        self.completions = completions


class AsyncGovernedOpenAI(GovernedClient):
    """`AsyncOpenAI`'s `chat.completions` and `responses`, governed. Get one from `govern`."""

    def __init__(self, proxy: Any) -> None:
        super().__init__(proxy)
        self.chat = Chat(Methods(AsyncCompletions(proxy)))
        self.responses = Methods(AsyncResponses(proxy))


class GovernedOpenAI(GovernedClient):
    """`OpenAI`'s `chat.completions` and `responses`, governed. Get one from `govern`."""

    def __init__(self, proxy: Any) -> None:
        super().__init__(proxy)
        self.chat = Chat(Methods(Completions(proxy)))
        self.responses = Methods(Responses(proxy))


@overload
def govern(
    session: Session, clients: Mapping[str, openai.AsyncOpenAI | AsyncGovernedOpenAI]
) -> AsyncGovernedOpenAI: ...


@overload
def govern(
    session: blocking.Session, clients: Mapping[str, openai.OpenAI | GovernedOpenAI]
) -> GovernedOpenAI: ...


def govern(session: Session | blocking.Session, clients: Mapping[str, object]) -> GovernedClient:
    """A stand-in for `AsyncOpenAI`, or with a blocking session for `OpenAI`.

    `clients` maps the policy's provider names to real clients.
    """
    proxy = ClientProxy(SDK, session, clients)
    return GovernedOpenAI(proxy) if proxy.is_blocking else AsyncGovernedOpenAI(proxy)


def completer(clients: Mapping[str, openai.AsyncOpenAI | AsyncGovernedOpenAI]) -> Completer:
    """A `Harness.complete` on these async clients. `govern` needs none: it uses its own."""
    return sdk.completer(SDK, clients)


class _AsyncStream(AsyncStream[Any], openai.AsyncStream[Any]):  # type: ignore[override]
    pass


class _Stream(BlockingStream[Any], openai.Stream[Any]):  # type: ignore[override]
    pass


def _limit_key(client: Any, api: Api) -> str:
    """OpenAI's newer models take only the newer name, and many other servers only the older."""
    return api.LIMIT_KEYS[-1 if client.base_url.host == "api.openai.com" else 0]


def _send_auxiliary(client: Any, attempt: Attempt, call: AuxiliaryCall) -> Any:
    return client.chat.completions.create(
        model=attempt.model,
        messages=[
            {"role": "system", "content": call.system},
            {"role": "user", "content": call.text},
        ],
        temperature=call.temperature,
        **{_limit_key(client, chat): attempt.max_output_tokens},
    )


def _read_auxiliary(attempt: Attempt, completion: Any) -> str:
    chat.read_reply(attempt, completion)
    return str(completion.choices[0].message.content or "")


SDK = Sdk(
    async_client=openai.AsyncOpenAI,
    blocking_client=openai.OpenAI,
    async_stream=_AsyncStream,
    blocking_stream=_Stream,
    omitted=openai.Omit | openai.NotGiven,
    default_timeout=openai.DEFAULT_TIMEOUT,
    apis={"/chat/completions": chat, "/responses": responses},
    limit_key=_limit_key,
    send_auxiliary=_send_auxiliary,
    read_auxiliary=_read_auxiliary,
)
