"""The providers' protocols: what a request asks, and what a reply says of itself.

Each module has the members of `Api`. None imports an SDK.
"""

from collections.abc import Mapping
from typing import Any, Protocol

from ...core.attempt import Attempt
from ...protocol.errors import ProviderError
from ...protocol.values import Usage
from ..messages import Conversation, field
from ..streaming.reader import Reader

Body = Mapping[str, Any]

_FINISH_KINDS = {
    **dict.fromkeys(("end_turn", "stop_sequence", "completed"), "stop"),
    **dict.fromkeys(("function_call", "tool_use", "tool_call"), "tool_calls"),
    **dict.fromkeys(("max_tokens", "max_output_tokens"), "length"),
    "refusal": "content_filter",
}


class Api(Protocol):
    """One provider protocol."""

    LIMIT_KEYS: tuple[str, ...]
    """The keys that limit the output. The first is the one to add if the body has none."""

    def conversation(self, body: Body) -> Conversation:
        """What the request asks."""

    def extras(self, body: Body, finalize: bool) -> Body:
        """The keys that an attempt adds to the body, or replaces in it."""

    def read_reply(self, attempt: Attempt, reply: Any) -> None:
        """Report a whole reply to the attempt. Raises if it is no answer."""

    def reader(self, attempt: Attempt, body: Body) -> Reader:
        """What reports a streamed reply to the attempt."""


def usage_including_cache(
    *,
    prompt: Any,
    output: Any,
    cache_read: Any,
    cache_write: Any,
    reasoning: Any,
    total: Any = None,
) -> Usage | None:
    """From counts whose input includes the cache. None if there are none that make sense."""
    if prompt is None and output is None:
        return None
    try:
        prompt, read, written = prompt or 0, cache_read or 0, cache_write or 0
        # Some providers count reasoning beside the output, not in it. The total tells which.
        output, reasoning = max(output or 0, (total or 0) - prompt), reasoning or 0
        if not total and reasoning > output:  # so it cannot be a part of the output
            output += reasoning
        return Usage(
            input_tokens=max(0, prompt - read - written),
            output_tokens=output,
            cache_read_tokens=read,
            cache_write_tokens=written,
            reasoning_tokens=reasoning,
        )
    except (TypeError, ValueError):
        return None


def openai_usage(usage: object, input: str, output: str) -> Usage | None:
    """From the usage of OpenAI's two APIs, which name the input and the output differently."""
    details = field(usage, f"{input}_tokens_details")
    return usage_including_cache(
        prompt=field(usage, f"{input}_tokens"),
        output=field(usage, f"{output}_tokens"),
        cache_read=field(usage, "prompt_cache_hit_tokens") or field(details, "cached_tokens"),
        cache_write=field(details, "cache_write_tokens"),
        reasoning=field(field(usage, f"{output}_tokens_details"), "reasoning_tokens"),
        total=field(usage, "total_tokens"),
    )


def cut_short() -> ProviderError:
    """The failure of a stream that ended without its end marker."""
    return ProviderError(code="stream_cut_short")


def conclude(attempt: Attempt, finish: str | None, has_output: bool, calls: bool = False) -> None:
    """Report why a reply ended. Raises if it is no answer. `calls`: it has tool calls."""
    finish = _FINISH_KINDS.get(finish or "", finish)
    attempt.report(None, finish="tool_calls" if calls and finish == "stop" else finish)
    if finish == "error":
        raise ProviderError(code="server_error")
    if not has_output and finish in (None, "stop"):
        raise ProviderError(code="empty_response")
