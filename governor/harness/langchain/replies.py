"""What LangChain's results and chunks say of output and usage."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.messages.ai import add_usage
from langchain_core.outputs import ChatGeneration, ChatResult

from ...core.attempt import Attempt
from ...protocol.values import Usage
from ...providers.failures import is_transient, known_failure
from ..apis import conclude, cut_short, openai_usage, usage_including_cache
from ..messages import field, tie_of

_CODE = re.compile(r"(?:\w+\(code=')?(\w+)[:']")
_FINISH_KEYS = ("finish_reason", "stop_reason", "done_reason", "stopReason", "status")


def read_result(attempt: Attempt, result: ChatResult) -> None:
    """Report a whole reply to the attempt. Raises if it is no answer."""
    first = result.generations[0]
    message: Any = first.message
    attempt.report(_usage(message.usage_metadata))
    _note_ties(attempt, message)
    finish = _finish(first) or _finish_in(result.llm_output)
    conclude(attempt, finish, bool(_text(message)), bool(message.tool_calls))


def _raise_if_transient(error: Exception) -> None:
    """For most failures inside a Responses reply, ChatOpenAI raises a bare ValueError."""
    if type(error) is ValueError and (code := _CODE.match(str(error))) and is_transient(code[1]):
        raise known_failure(code[1]) from error


@contextmanager
def reading_errors(attempt: Attempt) -> Iterator[None]:
    """Around a call: report the usage that its exception holds, and clarify that exception."""
    try:
        yield
    except Exception as error:
        # ChatOpenAI raises at a structured reply that it cannot parse, and attaches the response.
        if field(response := field(error, "response"), "status_code") == 200:
            with suppress(ValueError):
                usage = field(response.json(), "usage")
                chat = openai_usage(usage, "prompt", "completion")
                attempt.report(chat or openai_usage(usage, "input", "output"))
        _raise_if_transient(error)
        raise


def read_stream_error(attempt: Attempt, error: Exception, *, structured: bool) -> None:
    """Clarify what a stream raised. `structured`: the call asked for a response format."""
    _raise_if_transient(error)
    if structured and isinstance(error, ValueError):
        attempt.output_so_far(1)  # the SDK raised at output that it could not parse


class ChunkReader:
    """A `Reader` of this protocol's chunks."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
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
        if message.usage_metadata:  # chunks add up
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
        if not self.finished:
            raise cut_short()
        conclude(self._attempt, self._finish, self.has_output, self._calls)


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

    return usage_including_cache(
        prompt=usage.get("input_tokens"),
        output=usage.get("output_tokens"),
        cache_read=detail("input", "cache_read"),
        cache_write=detail("input", "cache_creation")
        or detail("input", "_5m_input_tokens", "_1h_input_tokens"),
        reasoning=detail("output", "reasoning"),
        total=usage.get("total_tokens"),
    )
