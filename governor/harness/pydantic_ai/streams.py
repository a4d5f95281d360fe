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
from ..deadlines import Patience
from ..tapping import Tap
from .replies import conclude_with, report_so_far


def metered(
    attempt: Attempt, tap: Tap, patience: Patience, stream: StreamedResponse
) -> StreamedResponse:
    """A stand-in for `stream` that tells the attempt of its output, end and cancellation."""
    return cast("StreamedResponse", _MeteredStream(_Meter(attempt, tap, patience, stream)))


class _Meter:
    def __init__(
        self, attempt: Attempt, tap: Tap, patience: Patience, stream: StreamedResponse
    ) -> None:
        self._tap, self._patience = tap, patience
        self.attempt, self.stream = attempt, stream
        self.has_output = self.failed = False
        self._iteration_began = False
        self._events = self._relay()

    def events(self) -> AsyncIterator[ModelResponseStreamEvent]:
        self._iteration_began = True
        return self._events

    def abandon(self) -> None:
        if not self.attempt.ended:
            report_so_far(self.attempt, self._tap, self.stream.get())
            self.attempt.abandon()

    async def _relay(self) -> AsyncIterator[ModelResponseStreamEvent]:
        async with aclosing(cast("AsyncGenerator[Any]", aiter(self.stream))) as events:
            # These events wait for the first output, so that another route can still take over.
            opening = []
            while not self.has_output and (event := await self._next(events)) is not None:
                opening.append(event)
            # To allow a fallback, pydantic-ai takes the first event, and then iterates afresh. It
            # expects that event again.
            while opening and self._iteration_began:
                self._iteration_began = False
                yield opening[0]
            for event in opening[1:]:
                yield event
            while self.has_output and (event := await self._next(events)) is not None:
                yield event

    async def _next(self, events: AsyncIterator[Any]) -> ModelResponseStreamEvent | None:
        """None at the end."""
        event: ModelResponseStreamEvent | None
        try:
            if self._patience.seconds(has_output=self.has_output) is None:
                event = await anext(events, None)
            else:
                pull = anext(events, None)
                event = await self._patience.wait_on_asyncio(pull, has_output=self.has_output)
        except Exception as error:
            self._tap.fail(error)
            raise
        if event is None:
            self._end()
        else:
            self._read(event)
        return event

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
        self.failed = True
        conclude_with(self.attempt, self._tap, self.stream.get(), streamed=True)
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
