"""Chat Completions."""

from typing import Any

from ...core.attempt import Attempt
from ..messages import Conversation, chat_ties, field
from . import Body, conclude, cut_short, openai_usage

LIMIT_KEYS: tuple[str, ...] = ("max_tokens", "max_completion_tokens")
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
        "".join(field(call, name) or "" for name in ("name", "arguments", "input")) or " "
        for call in calls
    )


def _output(attempt: Attempt, message: Any) -> str:
    """All that a message or a delta says: text, reasoning, a refusal, audio or a tool call.

    The attempt is tied to any signature in it.
    """
    if message is None:
        return ""
    known, extra = message.__dict__, message.model_extra or {}
    content = known.get("content") or ""
    # The SDK keeps a key that it does not know, such as reasoning, out of the set of fields.
    if type(content) is str and not extra and message.model_fields_set <= _PLAIN:
        return content
    if extra:
        attempt.tie(*chat_ties(extra))
    said = (
        content,
        known.get("refusal"),
        extra.get("reasoning_content") or extra.get("reasoning"),
        _call_text(message),
        " " if known.get("audio") or extra.get("audio") or extra.get("images") else "",
    )
    return "".join(str(part) for part in said if part)


def read_reply(attempt: Attempt, reply: Any) -> None:
    """Report a whole reply to the attempt. Raises if it is no answer."""
    attempt.report(openai_usage(field(reply, "usage"), "prompt", "completion"))
    choices = field(reply, "choices") or ()
    finish = field(choices[0], "finish_reason") if choices else None
    said = [_output(attempt, field(choice, "message")) for choice in choices]
    conclude(attempt, finish, any(said))


class ChunkReader:
    """A `Reader` of this protocol's chunks."""

    def __init__(self, attempt: Attempt, body: Body) -> None:
        self._attempt = attempt
        self._show_usage = field(body.get("stream_options"), "include_usage")
        self._finishes: dict[int, str | None] = {}
        self.has_output = False

    @property
    def finished(self) -> bool:
        """Whether the end marker has come."""
        return bool(self._finishes) and all(self._finishes.values())

    def read(self, event: Any) -> bool:
        """Report an event, and say whether the caller is to see it."""
        # Through `__dict__`, since pydantic's attribute hook makes each access slow.
        known = event.__dict__
        for each in known.get("choices") or ():
            choice = each.__dict__
            if text := _output(self._attempt, choice.get("delta")):
                self.has_output = True
                self._attempt.output(text)
            if not self._finishes.get(index := choice.get("index")):
                self._finishes[index] = choice.get("finish_reason")
        if known.get("usage") is None:
            return True
        if usage := openai_usage(event.usage, "prompt", "completion"):
            self._attempt.report(usage)
        # We asked for this chunk. A caller that did not may index its empty `choices`.
        return bool(self._show_usage or event.choices)

    def end(self) -> None:
        """Raises if the stream was empty or cut short."""
        if not self.finished:
            raise cut_short()
        conclude(self._attempt, next(iter(self._finishes.values())), self.has_output)


def reader(attempt: Attempt, body: Body) -> ChunkReader:
    """What reports a streamed reply to the attempt."""
    return ChunkReader(attempt, body)
