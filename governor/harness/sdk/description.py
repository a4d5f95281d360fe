"""What differs between the `openai` and `anthropic` packages."""

from collections.abc import Callable
from types import UnionType
from typing import Any

from attrs import frozen

from ...core.attempt import Attempt
from ...protocol.host import AuxiliaryCall
from ..streaming.asynchronous import AsyncStream
from ..streaming.blocking import BlockingStream


@frozen(kw_only=True)
class Sdk:
    """One package's types, and its ways to make and read a call."""

    async_client: type | UnionType
    blocking_client: type | UnionType
    async_stream: type[AsyncStream[Any]]
    blocking_stream: type[BlockingStream[Any]]
    omitted: type | UnionType
    """The types of the values that stand for an argument that was not given."""
    default_timeout: object
    send_auxiliary: Callable[[Any, Attempt, AuxiliaryCall], Any]
    """Makes the classifier's call on a client."""
    auxiliary_text: Callable[[Any], str]
    """The text in that call's reply."""
