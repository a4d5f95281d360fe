"""The Responses API."""

from typing import Any

from ...protocol.errors import ProviderError
from ...protocol.values import Usage
from .. import usage
from ..conversation import Conversation, tie_of
from ..fields import field, plain
from .reader import Body, Reader, Recorder, conclude, cut_short

LIMIT_KEYS: tuple[str, ...] = ("max_output_tokens",)
_ENDS = {"response.completed", "response.incomplete", "response.failed"}
_BACKGROUND_OUTPUT_TOKENS = 8192  # assumed, if the request has no limit


def _conversation_id(holder: object) -> str | None:
    conversation = field(holder, "conversation")
    return conversation if isinstance(conversation, str) else field(conversation, "id")


def conversation(body: Body) -> Conversation:
    """What the request asks."""
    read = Conversation(body.get("input") or (), body.get("tools"), body.get("instructions"))
    read.tie = body.get("previous_response_id") or _conversation_id(body) or read.tie
    return read


def extras(body: Body, finalize: bool) -> Body:
    """The keys that an attempt adds to the body, or replaces in it."""
    return {"tool_choice": "none"} if finalize and body.get("tools") else {}


def _text_of(item: object) -> str:
    if field(item, "type") != "message":
        return str(field(item, "arguments") or field(item, "input") or " ")
    parts = field(item, "content") or ()
    return "".join(field(part, "text") or field(part, "refusal") or "" for part in parts)


class ResponsesReader(Reader):
    def __init__(self, attempt: Recorder, body: Body) -> None:
        super().__init__(attempt, body)
        self._has_ended = False

    def _read_whole(self, reply: Any) -> str:
        items = field(reply, "output") or ()
        self._report(usage.of_openai(field(reply, "usage"), "input", "output"))
        self._attempt.tie(field(reply, "id"), _conversation_id(reply), *map(tie_of, items))
        self._raise_error_in(reply)
        self._require(reply, "output", "usage", "status")
        status = field(reply, "status")
        if status == "failed":
            raise ProviderError(code="server_error")
        if status in ("queued", "in_progress") and not self._has_usage:
            return self._charge_in_advance()
        said = "".join(map(_text_of, items))
        only_warms_cache = field(self._body.get("prompt_cache_options"), "prewarm")
        only_warms_cache = only_warms_cache or self._body.get("generate") is False
        conclude(
            self._attempt,
            field(field(reply, "incomplete_details"), "reason") or "stop",
            has_output=bool(said or self.has_output or only_warms_cache),
            has_calls=any(str(field(item, "type")).endswith("_call") for item in items),
        )
        return said

    def _charge_in_advance(self) -> str:
        """A background response is written after this call has ended."""
        output = self._attempt.max_output_tokens or _BACKGROUND_OUTPUT_TOKENS
        context = conversation(self._body).prompt.size
        self._report(Usage(context, output, estimated=True))
        return ""

    @property
    def finished(self) -> bool:
        return self._has_ended

    def read(self, event: Any) -> bool:
        said = event if type(event) is dict else event.__dict__
        kind = said.get("type")
        if type(delta := said.get("delta")) is str:
            if delta:
                self._output(delta)
        elif kind in _ENDS:
            self._read_whole(said.get("response") or {})  # a failure is an ordinary event
            self._has_ended = True
        elif kind == "error" or said.get("error"):
            raise ProviderError(body=plain(event))
        elif kind == "response.output_item.added":
            item = said.get("item")
            if field(item, "type") not in ("message", "reasoning"):
                self._output(field(item, "name") or " ")
        return True

    def end(self) -> None:
        if not self._has_ended:
            raise cut_short()


reader = ResponsesReader
