"""The Chat Completions protocol: what a request asks, and what a reply says of itself."""

from collections.abc import Mapping, Sequence
from typing import Any

import orjson

from ..attempt import Attempt
from ..protocol.errors import ProviderError
from ..protocol.values import Prompt, Usage, estimate_tokens, text_size

_MESSAGE_TOKENS = 4
_MEDIA_TOKENS = 1000  # an image or a file, whose encoded size says little about its tokens
_FINISH_KINDS = {"function_call": "tool_calls"}


def field(item: object, name: str) -> Any:
    """Messages and replies come as mappings or as the SDK's objects."""
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)


def read_prompt(messages: Sequence[object], tools: Sequence[object]) -> Prompt:
    new: list[str] = []
    images, role = False, None
    size = len(orjson.dumps(tools, default=str)) if tools else 0
    tokens = _MESSAGE_TOKENS * len(messages)
    for message in messages:
        role, content = field(message, "role"), field(message, "content")
        if role == "assistant":
            new.clear()
            size += text_size(_call_text(message))
        for part in [content] if isinstance(content, str) else content or ():
            text = part if isinstance(part, str) else field(part, "text")
            if isinstance(text, str):
                size += text_size(text)
                if role == "user":
                    new.append(text)
            else:
                # An earlier turn's image counts too, since it is sent again.
                images = images or field(part, "type") == "image_url"
                tokens += _MEDIA_TOKENS
    return Prompt(
        "\n".join(new),
        images=images,
        tools=bool(tools),
        tool_result=role in ("tool", "function"),
        context_tokens=tokens + estimate_tokens(size),
    )


def read_usage(usage: object) -> Usage | None:
    """None if there is none, or none that makes sense."""
    prompt, output = field(usage, "prompt_tokens"), field(usage, "completion_tokens")
    if prompt is None and output is None:
        return None
    details = field(usage, "prompt_tokens_details")
    read = field(usage, "prompt_cache_hit_tokens") or field(details, "cached_tokens") or 0
    written = field(details, "cache_write_tokens") or 0
    reasoning = field(field(usage, "completion_tokens_details"), "reasoning_tokens") or 0
    try:
        prompt, output = prompt or 0, output or 0
        # Some providers count reasoning beside the output, not in it. The total tells which.
        output = max(output, (field(usage, "total_tokens") or 0) - prompt)
        return Usage(max(0, prompt - read - written), output, read, written, reasoning)
    except (TypeError, ValueError):
        return None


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


def _output(message: Any) -> str:
    """All that a message or a delta says: text, reasoning, a refusal, audio or a tool call."""
    if message is None:
        return ""
    known, extra = message.__dict__, message.model_extra or {}
    content = known.get("content") or ""
    if not extra and not any(map(known.get, ("tool_calls", "function_call", "refusal", "audio"))):
        return str(content)
    said = (
        content,
        known.get("refusal"),
        extra.get("reasoning_content") or extra.get("reasoning"),
        _call_text(message),
        " " if known.get("audio") or extra.get("audio") or extra.get("images") else "",
    )
    return "".join(str(part) for part in said if part)


def _conclude(attempt: Attempt, finish: str | None, has_output: bool) -> None:
    attempt.report(None, finish=_FINISH_KINDS.get(finish or "", finish))
    if finish == "error":
        raise ProviderError(code="server_error")
    if not has_output and finish in (None, "stop"):
        raise ProviderError(code="empty_response")


def read_completion(attempt: Attempt, completion: object) -> None:
    attempt.report(read_usage(field(completion, "usage")))
    choices = field(completion, "choices") or ()
    finish = field(choices[0], "finish_reason") if choices else None
    _conclude(attempt, finish, any(_output(field(choice, "message")) for choice in choices))


class ChunkReader:
    def __init__(self, attempt: Attempt, *, show_usage: bool) -> None:
        self._attempt = attempt
        self._show_usage = show_usage
        self._finishes: dict[int, str | None] = {}
        self.has_output = False

    @property
    def finished(self) -> bool:
        return bool(self._finishes) and all(self._finishes.values())

    def read(self, chunk: Any) -> bool:
        for choice in chunk.choices or ():
            if text := _output(choice.delta):
                self.has_output = True
                self._attempt.output(text)
            if not self._finishes.get(choice.index):
                self._finishes[choice.index] = choice.finish_reason
        if chunk.usage is None:
            return True
        if usage := read_usage(chunk.usage):
            self._attempt.report(usage)
        # We asked for this chunk. A caller that did not may index its empty `choices`.
        return self._show_usage or bool(chunk.choices)

    def end(self) -> None:
        if not self.finished:
            raise ProviderError(code="stream_cut_short")
        _conclude(self._attempt, next(iter(self._finishes.values())), self.has_output)
