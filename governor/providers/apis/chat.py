"""Chat Completions, which most providers speak, each in its own way."""

from typing import Any

from .. import usage
from ..conversation import Conversation, chat_ties
from ..fields import field, fields_of
from ..quirks import CHAT_LIMIT_KEYS
from .reader import Body, Reader, Recorder, conclude, cut_short

LIMIT_KEYS: tuple[str, ...] = CHAT_LIMIT_KEYS
_CHOICE_KEYS = {"tools": "tool_choice", "functions": "function_call"}
_PLAIN = {"role", "content"}


def conversation(body: Body) -> Conversation:
    """What the request asks."""
    return Conversation(body["messages"], body.get("tools") or body.get("functions"))


def extras(body: Body, finalize: bool) -> Body:
    """The keys that an attempt adds to the body, or replaces in it."""
    # The tools stay declared, since the history refers to them.
    added: dict[str, Any] = {
        key: "none" for name, key in _CHOICE_KEYS.items() if finalize and body.get(name)
    }
    if body.get("stream"):
        added["stream_options"] = {**(body.get("stream_options") or {}), "include_usage": True}
    return added


def _call_text(message: object) -> str:
    calls = [
        field(call, "function") or field(call, "custom")
        for call in field(message, "tool_calls") or ()
    ]
    if legacy := field(message, "function_call"):
        calls.append(legacy)
    # A call that has only its id so far is output too.
    return "".join(
        "".join(str(field(call, name) or "") for name in ("name", "arguments", "input")) or " "
        for call in calls
    )


class ChatReader(Reader):
    def __init__(self, attempt: Recorder, body: Body) -> None:
        super().__init__(attempt, body)
        self._shows_usage = field(body.get("stream_options"), "include_usage")
        self._finishes: dict[int | None, str | None] = {}

    def _said(self, message: Any) -> str:
        """All that a message or a delta says: text, reasoning, a refusal, audio or a tool call."""
        if message is None:
            return ""
        # Most deltas are only text. Taking them first saves 3% of a chunk's time.
        if type(message) is not dict and not message.model_extra:
            content = message.__dict__.get("content") or ""
            if type(content) is str and message.model_fields_set <= _PLAIN:
                return content
        said = fields_of(message)
        self._attempt.tie(*chat_ties(said))
        parts = (
            said.get("content"),
            said.get("refusal"),
            said.get("reasoning_content") or said.get("reasoning"),
            _call_text(said),
            " " if said.get("audio") or said.get("images") or said.get("executed_tools") else "",
        )
        return "".join(str(part) for part in parts if part)

    def _note_usage_and_error(self, document: Body) -> None:
        groq = document.get("x_groq")
        for counts in (field(groq, "usage"), document.get("usage")):
            self._report(usage.of_openai(counts, "prompt", "completion"))
        for holder in (document, *(document.get("choices") or ())):
            self._raise_error_in(holder)

    def _conclude(self, finish: str | None, *, has_output: bool) -> None:
        may_have_stopped_at_once = finish == "stop" and bool(self._body.get("stop"))
        conclude(self._attempt, finish, has_output=has_output or may_have_stopped_at_once)

    def _read_whole(self, reply: Any) -> str:
        self._note_usage_and_error(fields_of(reply))
        self._require(reply, "choices", "usage")
        choices = field(reply, "choices") or ()
        said = "".join(self._said(field(choice, "message")) for choice in choices)
        finish = field(choices[0], "finish_reason") if choices else None
        self._conclude(finish, has_output=bool(said))
        return said

    @property
    def finished(self) -> bool:
        return bool(self._finishes) and all(self._finishes.values())

    def read(self, event: Any) -> bool:
        chunk = fields_of(event)
        choices, finish = chunk.get("choices") or (), None
        for each in choices:
            choice = each if type(each) is dict else each.__dict__
            if text := self._said(choice.get("delta")):
                self._output(text)
            finish = choice.get("finish_reason") or finish
            if not self._finishes.get(index := choice.get("index")):
                self._finishes[index] = choice.get("finish_reason")
        has_usage = chunk.get("usage") is not None
        if has_usage or finish or "x_groq" in chunk or "error" in chunk:
            self._note_usage_and_error(chunk)
        # We asked for the usage chunk. A caller that did not may index its empty `choices`.
        return bool(choices or not has_usage or self._shows_usage)

    def end(self) -> None:
        # Some servers never give a finish reason, but end with their usage and the end marker.
        if not (self.finished or (self._has_usage and self._has_end_marker)):
            raise cut_short()
        finish = next(filter(None, self._finishes.values()), "stop")
        self._conclude(finish, has_output=self.has_output)


reader = ChatReader
