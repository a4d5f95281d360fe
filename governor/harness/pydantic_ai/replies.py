"""What pydantic-ai's responses say of output and usage."""

from typing import Any

from pydantic_ai.messages import ModelResponse

from ...core.attempt import Attempt
from ...protocol.values import Usage
from ...providers.apis.reader import conclude, cut_short
from ...providers.usage import including_cache
from ..tapping import Tap


def conclude_with(attempt: Attempt, tap: Tap, response: ModelResponse, *, streamed: bool) -> None:
    """Report the whole response. Raises if it is no answer."""
    _note_ties(attempt, response)
    usage, paused = _usage(response.usage), response.state == "suspended"
    if paused and usage is None:
        attempt.report(Usage())  # a later call fetches it, with its usage
        return
    said = any(part.part_kind != "text" or part.content for part in response.parts)
    if tap.end(has_output=said):
        return
    attempt.report(usage)
    # It calls any end a "stop". Only the provider's own word, in the details, shows a real one.
    if (
        streamed
        and response.provider_url
        and "finish_reason" not in (response.provider_details or ())
    ):
        raise cut_short()
    conclude(
        attempt,
        response.finish_reason,
        has_output=said or paused,
        has_calls=bool(response.tool_calls),
    )
    if usage is None and not streamed:
        for part in response.parts:  # for the estimate
            attempt.output(str(getattr(part, "content", None) or getattr(part, "args", "")))


def report_so_far(attempt: Attempt, tap: Tap, response: ModelResponse) -> None:
    """For a stream that is left unfinished."""
    _note_ties(attempt, response)
    tap.salvage()
    if tap.exchange is None and (usage := _usage(response.usage)):
        (attempt.report if response.finish_reason else attempt.report_earlier)(usage)


def _note_ties(attempt: Attempt, response: ModelResponse) -> None:
    attempt.tie(*(getattr(part, "signature", None) for part in response.parts))
    if (response.provider_response_id or "").startswith("resp_"):
        attempt.tie(response.provider_response_id)


def _usage(usage: Any) -> Usage | None:
    if not (usage.input_tokens or usage.output_tokens):
        return None
    reasoning = usage.details.get("reasoning_tokens") or getattr(
        usage, "output_reasoning_tokens", 0
    )
    return including_cache(
        prompt=usage.input_tokens,
        output=usage.output_tokens,
        cache_read=usage.cache_read_tokens,
        cache_write=usage.cache_write_tokens,
        reasoning=reasoning,
    )
