"""What LangChain's results and chunks say of output and usage."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.messages.ai import add_usage
from langchain_core.outputs import ChatGeneration, ChatResult

from ...core.attempt import Attempt
from ...protocol.values import Usage
from ...providers.apis.reader import conclude, cut_short
from ...providers.conversation import tie_of
from ...providers.usage import including_cache
from ..tapping import Tap

_FINISH_KEYS = ("finish_reason", "stop_reason", "done_reason", "stopReason", "status")


def read_result(attempt: Attempt, tap: Tap, result: ChatResult) -> None:
    """Report a whole reply to the attempt. Raises if it is no answer."""
    first = result.generations[0]
    message: Any = first.message
    _note_ties(attempt, message)
    said = _text(message)
    if tap.end(has_output=bool(said)):
        return
    attempt.report(usage := _usage(message.usage_metadata))
    finish = _finish(first) or _finish_in(result.llm_output)
    conclude(attempt, finish, has_output=bool(said), has_calls=bool(message.tool_calls))
    if usage is None:
        attempt.output(said)  # for the estimate


class ChunkReader:
    """A `Reader` of this protocol's chunks."""

    def __init__(self, attempt: Attempt, tap: Tap) -> None:
        self._attempt, self._tap = attempt, tap
        self._usage: Any = None
        self._finish: str | None = None
        self.has_output = self.finished = self._calls = False

    def read(self, event: Any) -> bool:
        """Report an event, and say whether the caller is to see it."""
        message = event.message
        known = message.__dict__
        if (
            type(text := known["content"]) is str
            and text
            and not (known["usage_metadata"] or known["tool_call_chunks"] or event.generation_info)
        ):
            self.has_output = True  # the usual chunk, which is only text
            self._attempt.output(text)
            return True
        if text := _text(message):
            self.has_output = True
            self._attempt.output(text)
        self._calls = self._calls or bool(message.tool_call_chunks)
        if type(message.content) is not str or "id" in message.response_metadata:
            _note_ties(self._attempt, message)
        if message.usage_metadata and self._tap.exchange is None:  # chunks add up
            self._usage = add_usage(self._usage, message.usage_metadata)
            if usage := _usage(self._usage):
                self._attempt.report(usage)
        if (event.generation_info or len(message.response_metadata) > 1) and (
            finish := _finish(event)
        ):
            self._finish, self.finished = finish, True
        return True

    def end(self) -> None:
        """Raises if the stream was empty or cut short."""
        if self._tap.end(has_output=self.has_output):
            return
        if not self.finished:
            raise cut_short()
        conclude(self._attempt, self._finish, has_output=self.has_output, has_calls=self._calls)

    def fail(self, error: Exception) -> None:
        """Raises the provider's own failure, if LangChain hid one."""
        self._tap.fail(error)


def _text(message: Any) -> str:
    """All that it says: text, reasoning, a refusal or a tool call."""
    content = message.content
    if content and type(content) is str:
        return content
    extra = message.additional_kwargs
    said = [extra.get("reasoning_content"), extra.get("refusal")]
    for block in content:
        said += (
            [block]
            if type(block) is str
            else map(block.get, ("text", "thinking", "reasoning", "refusal", "name"))
        )
    for call in (
        getattr(message, "tool_call_chunks", None)
        or message.tool_calls + message.invalid_tool_calls
    ):
        said += [call.get("name"), call.get("args")]
    return "".join(str(part) for part in said if part)


def _finish_in(details: Mapping[str, Any] | None) -> str | None:
    word = next(filter(None, map((details or {}).get, _FINISH_KEYS)), None)
    return None if word in (None, "in_progress") else str(word).lower()


def _finish(generation: ChatGeneration) -> str | None:
    return _finish_in(generation.generation_info) or _finish_in(
        generation.message.response_metadata
    )


def response_id(message: BaseMessage) -> str | None:
    """The message's id, if it came from the Responses API."""
    token = str(message.response_metadata.get("id"))
    return token if token.startswith("resp_") else None


def _note_ties(attempt: Attempt, message: BaseMessage) -> None:
    blocks = () if isinstance(message.content, str) else message.content
    attempt.tie(response_id(message), *map(tie_of, blocks))


def _usage(usage: Mapping[str, Any] | None) -> Usage | None:
    if not usage or not usage.get("total_tokens"):  # LangChain fills in zeros for what is missing
        return None

    def detail(side: str, *endings: str) -> int:
        """A service tier prefixes these names, and a cache's lifetime renames its writes."""
        details = usage.get(f"{side}_token_details") or {}
        return sum(count or 0 for name, count in details.items() if name.endswith(endings))

    return including_cache(
        prompt=usage.get("input_tokens"),
        output=usage.get("output_tokens"),
        cache_read=detail("input", "cache_read"),
        cache_write=detail("input", "cache_creation")
        or detail("input", "_5m_input_tokens", "_1h_input_tokens"),
        reasoning=detail("output", "reasoning"),
        total=usage.get("total_tokens"),
    )
