"""What pydantic-ai's responses and streams say of output and usage."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import cache
from typing import Any

from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import StreamedResponse

from ...core.attempt import Attempt
from ...protocol.values import Usage
from ..apis import conclude, cut_short, usage_including_cache
from ..streaming import opening


def meter(attempt: Attempt, stream: StreamedResponse) -> None:
    """Have this stream tell the attempt of its output, its end and its cancellation."""
    events, close = stream._get_event_iterator, stream.close_stream

    async def cancel() -> None:
        """A run's own `cancel()` comes here, and leaves `stream.cancelled` unset."""
        if not attempt.ended:
            take_note(attempt, stream.get())
            attempt.abandon()
        await close()

    stream.__class__ = _unpeeking(type(stream))
    stream._get_event_iterator = lambda: _watch(attempt, stream, events())  # type: ignore[method-assign]
    stream.close_stream = cancel  # type: ignore[method-assign]


@cache
def _unpeeking(kind: Any) -> Any:
    """To allow a fallback, pydantic-ai peeks at a stream's first event. What it peeks with then
    costs a turn of the loop for each later event, so those are read from beneath it."""

    def events(stream: StreamedResponse) -> AsyncIterator[Any]:
        found: AsyncIterator[Any] = kind.__aiter__(stream)
        return past_the_first(found) if hasattr(found, "peek") else found

    async def past_the_first(peeked: Any) -> AsyncIterator[Any]:
        async with aclosing(peeked):
            if (event := await anext(peeked, None)) is not None:
                yield event
                async for event in peeked.source:
                    yield event

    return type(kind.__name__, (kind,), {"__aiter__": events})


async def _watch(attempt: Attempt, stream: StreamedResponse, events: Any) -> AsyncIterator[Any]:
    reader = _EventReader(attempt, stream)
    async with aclosing(events):
        for event in await opening(events.__anext__, reader):
            yield event
        async for event in events:
            reader.read(event)
            yield event
    reader.end()


class _EventReader:
    has_output = finished = False

    def __init__(self, attempt: Attempt, stream: StreamedResponse) -> None:
        self._attempt, self._stream = attempt, stream

    def read(self, event: Any) -> bool:
        known = getattr(
            getattr(event, "delta", None) or getattr(event, "part", None), "__dict__", {}
        )
        if said := (
            known.get("content_delta")
            or known.get("content")
            or known.get("args_delta")
            or known.get("tool_name")
        ):
            self.has_output = True
            self._attempt.output(str(said))
        return True

    def end(self) -> None:
        if self._attempt.ended:
            return
        response = self._stream.get()
        take_note(self._attempt, response)
        # It calls any end a "stop". Only the provider's own word, in the details, shows a real one.
        details = response.provider_details or ()
        if self._stream.provider_url is not None and "finish_reason" not in details:
            raise cut_short()
        conclude_with(self._attempt, response)


def conclude_with(attempt: Attempt, response: ModelResponse) -> None:
    said = any(part.part_kind != "text" or part.content for part in response.parts)
    paused = response.state == "suspended"
    conclude(attempt, response.finish_reason, said or paused, bool(response.tool_calls))


def take_note(attempt: Attempt, response: ModelResponse) -> None:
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
        usage.input_tokens,
        usage.output_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        reasoning,
    )
