"""Anthropic's Messages."""

from typing import Any

from ...core.attempt import Attempt
from ...protocol.values import Usage
from ..messages import Conversation, field, tie_of
from . import Body, conclude, cut_short

LIMIT_KEYS: tuple[str, ...] = ("max_tokens",)
_COUNTS = {  # by the API's names, those of `Usage`
    "input_tokens": "input_tokens",  # which leaves out the cache
    "output_tokens": "output_tokens",
    "cache_read_input_tokens": "cache_read_tokens",
    "cache_creation_input_tokens": "cache_write_tokens",
}


def conversation(body: Body) -> Conversation:
    """What the request asks."""
    return Conversation(body["messages"], body.get("tools"), body.get("system"))


def extras(body: Body, finalize: bool) -> Body:
    """The keys that an attempt adds to the body, or replaces in it."""
    return {"tool_choice": {"type": "none"}} if finalize and body.get("tools") else {}


def _report(attempt: Attempt, usage: object, counts: dict[str, Any]) -> None:
    """Counts are cumulative, so one that is given replaces the last."""
    for theirs, ours in _COUNTS.items():
        if (count := field(usage, theirs)) is not None:
            counts[ours] = count
    thinking = field(field(usage, "output_tokens_details"), "thinking_tokens") or 0
    try:
        total = Usage(**counts, reasoning_tokens=thinking)
    except ValueError:
        return
    if counts:
        attempt.report(total)


def read_reply(attempt: Attempt, reply: Any) -> None:
    """Report a whole reply to the attempt. Raises if it is no answer."""
    _report(attempt, field(reply, "usage"), {})
    blocks = field(reply, "content") or ()
    attempt.tie(*map(tie_of, blocks))
    said = any(field(block, "type") != "text" or field(block, "text") for block in blocks)
    conclude(attempt, field(reply, "stop_reason"), said)


class EventReader:
    """A `Reader` of this protocol's events."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._counts: dict[str, Any] = {}
        self._stop_reason: str | None = None
        self._stopped = self.has_output = False

    @property
    def finished(self) -> bool:
        """Whether the end marker has come."""
        return self._stopped or self._stop_reason is not None

    def read(self, event: Any) -> bool:
        """Report an event, and say whether the caller is to see it."""
        kind, text = event.type, None
        if kind == "content_block_delta":
            delta = event.delta.__dict__
            text = delta.get("text") or delta.get("thinking") or delta.get("partial_json")
            if text is None:
                self._attempt.tie(delta.get("signature"))
        elif kind == "content_block_start":
            block = event.content_block
            self._attempt.tie(tie_of(block))
            text = field(block, "text") or field(block, "name")
        elif kind == "message_start":
            _report(self._attempt, field(event.message, "usage"), self._counts)
        elif kind == "message_delta":
            self._stop_reason = field(event.delta, "stop_reason")
            _report(self._attempt, field(event, "usage"), self._counts)
        elif kind == "message_stop":
            self._stopped = True
        if text:
            self.has_output = True
            self._attempt.output(text)
        return True

    def end(self) -> None:
        """Raises if the stream was empty or cut short."""
        if not self._stopped:
            raise cut_short()
        conclude(self._attempt, self._stop_reason, self.has_output)


def reader(attempt: Attempt, body: Body) -> EventReader:
    """What reports a streamed reply to the attempt."""
    return EventReader(attempt)
