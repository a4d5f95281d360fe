"""What pydantic-ai's responses say of output and usage."""

from typing import Any

from pydantic_ai.messages import ModelResponse

from ...core.attempt import Attempt
from ...protocol.values import Usage
from ..apis import conclude, usage_including_cache


def conclude_with(attempt: Attempt, response: ModelResponse) -> None:
    """Report why the response ended. Raises if it is no answer."""
    said = any(part.part_kind != "text" or part.content for part in response.parts)
    paused = response.state == "suspended"
    conclude(attempt, response.finish_reason, said or paused, bool(response.tool_calls))


def report_response(attempt: Attempt, response: ModelResponse) -> None:
    """Tell the attempt of the response's usage so far, and of what ties it to its provider."""
    attempt.tie(*(getattr(part, "signature", None) for part in response.parts))
    if (response.provider_response_id or "").startswith("resp_"):
        attempt.tie(response.provider_response_id)
    if usage := _usage(response.usage):
        attempt.report(usage)


def _usage(usage: Any) -> Usage | None:
    if not (usage.input_tokens or usage.output_tokens):
        return None
    reasoning = usage.details.get("reasoning_tokens") or getattr(
        usage, "output_reasoning_tokens", 0
    )
    return usage_including_cache(
        prompt=usage.input_tokens,
        output=usage.output_tokens,
        cache_read=usage.cache_read_tokens,
        cache_write=usage.cache_write_tokens,
        reasoning=reasoning,
    )
