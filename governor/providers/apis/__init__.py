"""The providers' protocols: what a request asks, and what a reply says of itself.

A reply or an event may be a mapping or an SDK's object, and gives the same result either way.
"""

from typing import Protocol

from ..conversation import Conversation
from . import chat, compaction, messages, responses
from .reader import Body, Reader, Recorder

__all__ = ["Api", "Body", "Reader", "Recorder", "api_of", "chat", "messages", "responses"]


class Api(Protocol):
    """What each protocol's module has."""

    LIMIT_KEYS: tuple[str, ...]
    """The keys that limit the output. The first is the one to add if the body has none."""

    def conversation(self, body: Body) -> Conversation:
        """What the request asks."""

    def extras(self, body: Body, finalize: bool) -> Body:
        """The keys that an attempt adds to the body, or replaces in it."""

    def reader(self, attempt: Recorder, body: Body) -> Reader:
        """What reports the reply to `body` to the attempt."""


_BY_PATH: dict[str, Api] = {
    "/chat/completions": chat,
    "/responses": responses,
    "/responses/compact": compaction,
    "/messages": messages,
}


def api_of(path: str) -> Api | None:
    """The protocol that is spoken at a URL's path, if it is one of these."""
    path = path.partition("?")[0]
    return next((api for ending, api in _BY_PATH.items() if path.endswith(ending)), None)
