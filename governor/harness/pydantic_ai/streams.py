"""Metering one of pydantic-ai's streams, from the outside."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import replace
from typing import Any, cast

from pydantic_ai.messages import (
    ModelResponse,
    ModelResponseStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
)
from pydantic_ai.models import StreamedResponse

from ...core.attempt import Attempt
from ..apis import cut_short
from .replies import conclude_with, report_response


def metered(attempt: Attempt, stream: StreamedResponse) -> StreamedResponse:
    """A stand-in for `stream` that tells the attempt of its output, end and cancellation."""
    return cast("StreamedResponse", _MeteredStream(_Meter(attempt, stream)))


class _Meter:
    def __init__(self, attempt: Attempt, stream: StreamedResponse) -> None:
        self.attempt, self.stream = attempt, stream
        self.has_output = self.failed = False
        self._iteration_began = False
        self._events = self._relay()

    def events(self) -> AsyncIterator[ModelResponseStreamEvent]:
        self._iteration_began = True
        return self._events

    def abandon(self) -> None:
        if not self.attempt.ended:
            report_response(self.attempt, self.stream.get())
            self.attempt.abandon()

    async def _relay(self) -> AsyncIterator[ModelResponseStreamEvent]:
        async with aclosing(cast("AsyncGenerator[Any]", aiter(self.stream))) as events:
            opening = await self._until_output(events)
            # To allow a fallback, pydantic-ai takes the first event, and then iterates afresh. It
            # expects that event again.
            while opening and self._iteration_began:
                self._iteration_began = False
                yield opening[0]
            for event in opening[1:]:
                yield event
            async for event in events:
                self._read(event)
                yield event
        if self.has_output:
            self._end()

    async def _until_output(self, events: AsyncIterator[Any]) -> list[ModelResponseStreamEvent]:
        """These events wait for the first output, so that another route can still take over."""
        held = []
        async for event in events:
            self._read(event)
            held.append(event)
            if self.has_output:
                return held
        self._end()
        return held

    def _read(self, event: ModelResponseStreamEvent) -> None:
        if isinstance(event, PartDeltaEvent):
            fields = vars(event.delta)
            said = fields.get("content_delta") or fields.get("args_delta")
        elif isinstance(event, PartStartEvent):
            fields = vars(event.part)
            said = fields.get("content") or fields.get("tool_name")
        else:
            return
        if said:
            self.has_output = True
            self.attempt.output(str(said))

    def _end(self) -> None:
        if self.attempt.ended:
            return
        response = self.stream.get()
        report_response(self.attempt, response)
        self.failed = True
        # It calls any end a "stop". Only the provider's own word, in the details, shows a real one.
        details = response.provider_details or ()
        if self.stream.provider_url is not None and "finish_reason" not in details:
            raise cut_short()
        conclude_with(self.attempt, response)
        self.failed = False


@StreamedResponse.register
class _MeteredStream:
    """Every attribute that is not defined here is the real stream's, to read and to set."""

    _meter: _Meter

    def __init__(self, meter: _Meter) -> None:
        vars(self)["_meter"] = meter

    def __getattr__(self, name: str) -> Any:
        return getattr(self._meter.stream, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._meter.stream, name, value)

    def __aiter__(self) -> AsyncIterator[ModelResponseStreamEvent]:
        return self._meter.events()

    def get(self) -> ModelResponse:
        response = self._meter.stream.get()
        return replace(response, state="incomplete") if self._meter.failed else response

    async def cancel(self) -> None:
        self._meter.abandon()
        await self._meter.stream.cancel()

    async def close_stream(self) -> None:
        """A run's own `cancel()` comes here."""
        self._meter.abandon()
        await self._meter.stream.close_stream()
