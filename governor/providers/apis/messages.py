"""Anthropic's Messages."""

from typing import Any

from .. import usage
from ..conversation import Conversation, tie_of
from ..fields import field, fields_of, plain
from .reader import Body, Reader, Recorder, conclude, cut_short

LIMIT_KEYS: tuple[str, ...] = ("max_tokens",)


def conversation(body: Body) -> Conversation:
    """What the request asks."""
    return Conversation(body["messages"], body.get("tools"), body.get("system"))


def extras(body: Body, finalize: bool) -> Body:
    """The keys that an attempt adds to the body, or replaces in it."""
    return {"tool_choice": {"type": "none"}} if finalize and body.get("tools") else {}


def _text_of(block: object) -> str:
    if field(block, "type") == "text":
        return field(block, "text") or ""
    return str(field(block, "thinking") or plain(field(block, "input")) or " ")


class MessagesReader(Reader):
    def __init__(self, attempt: Recorder, body: Body) -> None:
        super().__init__(attempt, body)
        self._usage: dict[str, Any] = {}
        self._stop_reason: str | None = None
        self._has_stopped = False

    def _note_usage(self, counts: object) -> None:
        """Counts are cumulative, so one that is given replaces the last."""
        if counts is not None:
            self._usage |= {k: v for k, v in fields_of(counts).items() if v is not None}
            self._report(usage.of_messages(self._usage))

    def _conclude(self, stop_reason: str | None, *, has_output: bool) -> None:
        only_warms_cache = self._body.get("max_tokens") == 0
        conclude(self._attempt, stop_reason, has_output=has_output or only_warms_cache)

    def _read_whole(self, reply: Any) -> str:
        self._note_usage(field(reply, "usage"))
        self._raise_error_in(reply)
        self._require(reply, "content", "usage")
        blocks = field(reply, "content") or ()
        self._attempt.tie(*map(tie_of, blocks))
        said = "".join(map(_text_of, blocks))
        self._conclude(field(reply, "stop_reason"), has_output=bool(said))
        return said

    @property
    def finished(self) -> bool:
        return self._has_stopped or self._stop_reason is not None

    def read(self, event: Any) -> bool:
        said = event if type(event) is dict else event.__dict__
        kind, text = said.get("type"), None
        if kind == "content_block_delta":
            delta = said["delta"] if type(said["delta"]) is dict else said["delta"].__dict__
            text = delta.get("text") or delta.get("thinking") or delta.get("partial_json")
            if text is None:
                self._attempt.tie(delta.get("signature"))
                text = delta.get("content")  # of a compaction
        elif kind == "content_block_start":
            block = said["content_block"]
            self._attempt.tie(tie_of(block))
            text = field(block, "text") or field(block, "name")
        elif kind == "message_start":
            self._note_usage(field(said["message"], "usage"))
        elif kind == "message_delta":
            self._stop_reason = field(said.get("delta"), "stop_reason") or self._stop_reason
            self._note_usage(said.get("usage"))
        elif kind == "message_stop":
            self._has_stopped = True
        elif kind == "error":
            self._note_usage(said.get("usage"))
            self._raise_error_in(said)
        if text:
            self._output(str(text))
        return True

    def end(self) -> None:
        if not self._has_stopped:
            raise cut_short()
        self._conclude(self._stop_reason, has_output=self.has_output)


reader = MessagesReader
