"""What differs between the `openai` and `anthropic` packages."""

from collections.abc import Callable, Mapping
from types import UnionType
from typing import Any

from attrs import frozen

from ...core.attempt import Attempt
from ...protocol.host import AuxiliaryCall
from ..apis import Api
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
    apis: Mapping[str, Api]
    """By the path that is posted to."""
    limit_key: Callable[[Any, Api], str]
    """The key under which a client's server takes an output limit."""
    send_auxiliary: Callable[[Any, Attempt, AuxiliaryCall], Any]
    """Makes the classifier's call on a client."""
    read_auxiliary: Callable[[Attempt, Any], str]
    """Reports the usage in that call's reply, and returns its text."""
