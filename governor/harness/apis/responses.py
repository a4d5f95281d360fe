"""The Responses API."""

from typing import Any

from ...core.attempt import Attempt
from ...providers.failures import known_failure
from ..messages import Conversation, field, tie_of
from . import Body, conclude, cut_short, openai_usage

LIMIT_KEYS: tuple[str, ...] = ("max_output_tokens",)
_ENDS = {"response.completed", "response.incomplete", "response.failed"}


def _conversation_id(holder: object) -> str | None:
    conversation = field(holder, "conversation")
    return conversation if isinstance(conversation, str) else field(conversation, "id")


def conversation(body: Body) -> Conversation:
    """What the request asks."""
    if body.get("background"):
        raise ValueError("background=True cannot be governed: its usage comes after the call")
    read = Conversation(body.get("input") or (), body.get("tools"), body.get("instructions"))
    read.tie = body.get("previous_response_id") or _conversation_id(body) or read.tie
    return read


def extras(body: Body, finalize: bool) -> Body:
    """The keys that an attempt adds to the body, or replaces in it."""
    return {"tool_choice": "none"} if finalize and body.get("tools") else {}


def _has_output(item: object) -> bool:
    if field(item, "type") != "message":
        return True
    return any(
        field(part, "text") or field(part, "refusal") for part in field(item, "content") or ()
    )


def _report(attempt: Attempt, reply: object) -> None:
    attempt.report(openai_usage(field(reply, "usage"), "input", "output"))
    attempt.tie(
        field(reply, "id"), _conversation_id(reply), *map(tie_of, field(reply, "output") or ())
    )


def _conclude(attempt: Attempt, reply: object, had_output: bool = False) -> None:
    if (error := field(reply, "error")) or field(reply, "status") == "failed":
        raise known_failure(field(error, "code") or "server_error")
    items = field(reply, "output") or ()
    calls = any(str(field(item, "type")).endswith("_call") for item in items)
    cut = field(field(reply, "incomplete_details"), "reason")
    conclude(attempt, cut or "stop", had_output or any(map(_has_output, items)), calls)


def read_reply(attempt: Attempt, reply: Any) -> None:
    """Report a whole reply to the attempt. Raises if it is no answer."""
    _report(attempt, reply)
    _conclude(attempt, reply)


class EventReader:
    """A `Reader` of this protocol's events."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self.has_output = self.finished = False

    def read(self, event: Any) -> bool:
        """Report an event, and say whether the caller is to see it."""
        kind = event.type
        if kind in _ENDS:
            # The SDK yields a failure as an ordinary event.
            _report(self._attempt, event.response)
            _conclude(self._attempt, event.response, self.has_output)
            self.finished = True
        elif kind == "error":
            raise known_failure(field(event, "code") or field(field(event, "error"), "code"))
        elif kind == "response.output_item.added":
            if field(event.item, "type") not in ("message", "reasoning"):
                self._output(field(event.item, "name") or " ")
        elif type(delta := event.__dict__.get("delta")) is str and delta:
            self._output(delta)
        return True

    def _output(self, text: str) -> None:
        self.has_output = True
        self._attempt.output(text)

    def end(self) -> None:
        """Raises if the stream was empty or cut short."""
        if not self.finished:
            raise cut_short()


def reader(attempt: Attempt, body: Body) -> EventReader:
    """What reports a streamed reply to the attempt."""
    return EventReader(attempt)
