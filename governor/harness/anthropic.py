"""Govern the `anthropic` package."""

from collections.abc import Mapping
from typing import Any, Generic, TypeVar, overload

from . import needing

with needing("anthropic"):
    import anthropic
    from anthropic.resources import beta
    from anthropic.resources.messages import AsyncMessages, Messages

from .. import blocking
from ..core.attempt import Attempt
from ..core.session import Session
from ..protocol.host import AuxiliaryCall
from . import sdk
from .sdk import ClientProxy, Completer, GovernedClient, Methods, Sdk
from .streaming.asynchronous import AsyncStream
from .streaming.blocking import BlockingStream

__all__ = [
    "AsyncGovernedAnthropic",
    "Beta",
    "Completer",
    "GovernedAnthropic",
    "Methods",
    "completer",
    "govern",
]

M = TypeVar("M")

# The package's other clients are subclasses of the first of each.
_AsyncClient = (
    anthropic.AsyncAnthropic
    | anthropic.AsyncAnthropicBedrock
    | anthropic.AsyncAnthropicBedrockMantle
    | anthropic.AsyncAnthropicVertex
)
_Client = (
    anthropic.Anthropic
    | anthropic.AnthropicBedrock
    | anthropic.AnthropicBedrockMantle
    | anthropic.AnthropicVertex
)


class Beta(Generic[M]):
    """A governed client's `beta`, which has only `messages`."""

    def __init__(self, messages: M) -> None:
        self.messages = messages


class AsyncGovernedAnthropic(GovernedClient):
    """`AsyncAnthropic`'s `messages`, governed. Get one from `govern`."""

    def __init__(self, proxy: Any) -> None:
        super().__init__(proxy)
        self.messages = Methods(AsyncMessages(proxy))
        self.beta = Beta(Methods(beta.AsyncMessages(proxy)))


class GovernedAnthropic(GovernedClient):
    """`Anthropic`'s `messages`, governed. Get one from `govern`."""

    def __init__(self, proxy: Any) -> None:
        super().__init__(proxy)
        self.messages = Methods(Messages(proxy))
        self.beta = Beta(Methods(beta.Messages(proxy)))


@overload
def govern(
    session: Session, clients: Mapping[str, _AsyncClient | AsyncGovernedAnthropic]
) -> AsyncGovernedAnthropic: ...


@overload
def govern(
    session: blocking.Session, clients: Mapping[str, _Client | GovernedAnthropic]
) -> GovernedAnthropic: ...


def govern(session: Session | blocking.Session, clients: Mapping[str, object]) -> GovernedClient:
    """A stand-in for `AsyncAnthropic`, or with a blocking session for `Anthropic`.

    `clients` maps the policy's provider names to real clients.
    """
    proxy = ClientProxy(_SDK, session, clients)
    return GovernedAnthropic(proxy) if proxy.is_blocking else AsyncGovernedAnthropic(proxy)


def completer(clients: Mapping[str, _AsyncClient | AsyncGovernedAnthropic]) -> Completer:
    """A `Harness.complete` on these async clients. `govern` needs none: it uses its own."""
    return sdk.completer(_SDK, clients)


class _AsyncStream(AsyncStream[Any], anthropic.AsyncStream[Any]):  # type: ignore[override]
    pass


class _Stream(BlockingStream[Any], anthropic.Stream[Any]):  # type: ignore[override]
    pass


def _send_auxiliary(client: Any, attempt: Attempt, call: AuxiliaryCall) -> Any:
    return client.messages.create(
        model=attempt.model,
        system=call.system,
        messages=[{"role": "user", "content": call.text}],
        max_tokens=attempt.max_output_tokens,
        extra_body={"temperature": call.temperature},
    )


def _auxiliary_text(message: Any) -> str:
    return "".join(block.text for block in message.content if block.type == "text")


_SDK = Sdk(
    async_client=_AsyncClient,
    blocking_client=_Client,
    async_stream=_AsyncStream,
    blocking_stream=_Stream,
    omitted=anthropic.Omit | anthropic.NotGiven,
    default_timeout=anthropic.DEFAULT_TIMEOUT,
    send_auxiliary=_send_auxiliary,
    auxiliary_text=_auxiliary_text,
)
