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


def _send_auxiliary(client: Any, attempt: Attempt, call: AuxiliaryCall) -> Any:
    return client.chat.completions.create(
        model=attempt.model,
        messages=[
            {"role": "system", "content": call.system},
            {"role": "user", "content": call.text},
        ],
        temperature=call.temperature,
    )


def _auxiliary_text(completion: Any) -> str:
    return str(completion.choices[0].message.content or "")


SDK = Sdk(
    async_client=openai.AsyncOpenAI,
    blocking_client=openai.OpenAI,
    async_stream=_AsyncStream,
    blocking_stream=_Stream,
    omitted=openai.Omit | openai.NotGiven,
    default_timeout=openai.DEFAULT_TIMEOUT,
    send_auxiliary=_send_auxiliary,
    auxiliary_text=_auxiliary_text,
)
