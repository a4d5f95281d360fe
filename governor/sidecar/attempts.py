"""An attempt as the wire shows it, and what the wire says of it."""

from typing import Any

from ..core.attempt import Attempt
from ..protocol import wire
from ..protocol.config.routes import split_route
from ..protocol.errors import ProviderError


class Left(BaseException):
    """The harness's caller went away. The attempt takes this as a cancellation."""


def view(attempt: Attempt) -> dict[str, Any]:
    provider, model = split_route(attempt.route)
    limits = attempt.time_limits
    return {
        "request_id": attempt.request_id,
        "index": attempt.index,
        "provider": provider,
        "model": model,
        "max_output_tokens": attempt.max_output_tokens,
        "finalize": attempt.finalize,
        "first_output_seconds": limits.first_output,
        "idle_seconds": limits.idle,
    }


def note(attempt: Attempt, progress: wire.Progress) -> None:
    attempt.output_so_far(progress.output_bytes)
    if progress.usage is not None:
        attempt.report(progress.usage)


def conclude(attempt: Attempt, ending: wire.Settle) -> None:
    """Call this inside `async with attempt`. It raises what the harness met."""
    if not ending.sent:
        return attempt.abandon(sent=False)
    note(attempt, ending)
    if fault := ending.failure:
        attempt.client_retries = fault.retries
        raise ProviderError(
            fault.status, code=fault.code, retry_after=fault.retry_after, body=fault.body
        )
    if ending.cancelled:
        raise Left
    return attempt.report(None, finish=ending.finish)
