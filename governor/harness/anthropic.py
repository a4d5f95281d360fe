"""Govern the `anthropic` package."""

from collections.abc import Mapping
from typing import Any

from . import needing

with needing("anthropic"):
    import anthropic
    from anthropic._base_client import AsyncAPIClient, SyncAPIClient
    from anthropic.resources.messages import AsyncMessages, Messages

from .. import blocking
from ..core.attempt import Attempt
from ..core.session import Session
from ..protocol.host import AuxiliaryCall, Complete
from . import sdk
from .apis import anthropic_messages
from .blocking_stream import BlockingStream
from .streaming import Stream


def govern(session: Session | blocking.Session, clients: Mapping[str, Any]) -> "GovernedAnthropic":
    """A stand-in for `AsyncAnthropic`, or with a blocking session for `Anthropic`.

    `clients` maps the policy's provider names to real clients.
    """
    return GovernedAnthropic(sdk.Door(_SDK, session, clients))


def completer(clients: Mapping[str, Any]) -> Complete:
    """A `Harness.complete` on these async clients. `govern` needs none: it uses its own."""
    complete: Complete = sdk.completer(_SDK, sdk.bare_clients(_SDK, clients, False), False)
    return complete


class GovernedAnthropic(sdk.Governed):
    """`messages`, with the SDK's `create`, `parse` and `stream`."""

    def __init__(self, door: sdk.Door) -> None:
        super().__init__(door)
        self.messages = self._methods(AsyncMessages, Messages)


class _AsyncStream(Stream[Any], anthropic.AsyncStream[Any]):  # type: ignore[misc, override]
    pass


class _Stream(BlockingStream[Any], anthropic.Stream[Any]):  # type: ignore[override]
    pass


def _ask(client: Any, attempt: Attempt, call: AuxiliaryCall) -> Any:
    return client.messages.create(
        model=attempt.model,
        system=call.system,
        messages=[{"role": "user", "content": call.text}],
        max_tokens=attempt.max_output_tokens,
        extra_body={"temperature": call.temperature},
    )


def _answer(attempt: Attempt, message: Any) -> str:
    anthropic_messages.read_reply(attempt, message)
    return "".join(block.text for block in message.content if block.type == "text")


_SDK = sdk.Sdk(
    (AsyncAPIClient, SyncAPIClient),  # which the Bedrock and Vertex clients are too
    (_AsyncStream, _Stream),
    (anthropic.Omit, anthropic.NotGiven),
    anthropic.DEFAULT_TIMEOUT,
    {"/v1/messages": anthropic_messages},
    lambda client, api: api.LIMIT_KEYS[0],
    _ask,
    _answer,
)
