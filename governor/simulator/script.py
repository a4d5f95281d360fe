"""What the simulator is told to do, and what it did."""

import json
import threading
from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from attrs import Factory, define, field, frozen

T = TypeVar("T")
Json = dict[str, Any]


@frozen(kw_only=True)
class Reply:
    """One answer. The default is a prompt success of 20 tokens."""

    status: int = 200
    code: str | None = None  # of an error, also one inside a stream
    message: str = "simulated failure"
    headers: Mapping[str, str] = field(factory=dict)
    delay: float = 0  # seconds before the response begins
    chunk_delay: float = 0
    gate: threading.Event | None = None  # the response does not begin until this is set
    output_tokens: int = 20
    input_tokens: int | None = None  # by default, a quarter of the messages' length
    cached_tokens: int = 0  # read from the cache, beside the input
    signature: str | None = None  # add signed reasoning (Messages, and whole Responses)
    extra: Mapping[str, Any] = field(factory=dict)  # more keys for a Chat message
    text: str | None = None  # by default, one four-letter word for each output token
    tool: str | None = None  # call this tool instead of answering
    arguments: Mapping[str, Any] = field(factory=dict)  # of that call
    usage: Mapping[str, Any] | bool = True  # False leaves it out, and a mapping is sent as it is
    body: str | None = None  # send this as it is, such as a recorded reply or stream
    fault: Literal["error", "close", "drop", "hang"] | None = None
    """An error event, a clean but early end, a broken connection, or silence."""
    fault_after: int = 0  # output tokens of a stream that come before the fault

    @property
    def pieces(self) -> list[str]:
        return ["tok "] * self.output_tokens if self.text is None else [self.text]

    def before_fault(self, pieces: list[T]) -> list[T]:
        return pieces[: self.fault_after] if self.fault else pieces

    def input_for(self, call: "Call") -> int:
        if self.input_tokens is not None:
            return self.input_tokens
        asked = call.body.get("messages") or call.body.get("input") or []
        return len(json.dumps(asked, ensure_ascii=False)) // 4

    def count(self, call: "Call", usual: Json) -> Json | None:
        """The usage to send, which the call keeps count of."""
        if self.usage is False:
            return None
        usage = usual if self.usage is True else dict(self.usage)
        call.tokens = usage.get("total_tokens") or sum(n for n in usage.values() if type(n) is int)
        return usage


@define
class Call:
    """One request that the simulator received."""

    model: str
    body: dict[str, Any] = field(repr=False)
    status: int
    tokens: int = 0  # as reported to the client: 0 if no usage was sent
    hung_up: threading.Event = Factory(threading.Event)  # set if the client left early
