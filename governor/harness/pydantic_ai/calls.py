"""One attempt's call of a real model."""

from collections.abc import Awaitable
from typing import Any

from attrs import frozen
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model

from ...core.attempt import Attempt
from ..callers import lower
from ..deadlines import Patience
from ..tapping import Tap
from .models import tapped_client
from .replies import conclude_with


@frozen(kw_only=True)
class Call:
    attempt: Attempt
    settings: Any
    tap: Tap
    patience: Patience

    async def whole(self, reply: Awaitable[ModelResponse]) -> ModelResponse:
        """Await a reply that is not streamed, and report it."""
        with self.tap:
            response = await self.patience.wait_on_asyncio(reply)
        conclude_with(self.attempt, self.tap, response, streamed=False)
        return response


def prepare(attempt: Attempt, model: Model, given: Any) -> Call:
    """`given` are the run's settings."""
    settings = dict(given or {})
    merged: dict[str, Any] = {**(model.settings or {}), **settings}
    client = tapped_client(model)
    attempt.own_timeout = "timeout" in settings
    attempt.client_retries = merged.get("max_retries", getattr(client, "max_retries", 0))
    if client is None or merged.get("openai_transport") == "websocket":  # or else the tap does this
        settings["max_retries"] = 0
        if attempt.max_output_tokens is not None:
            settings["max_tokens"] = lower(attempt.max_output_tokens, merged.get("max_tokens"))
    if attempt.finalize:
        settings["tool_choice"] = "none"
    patience = Patience(attempt, is_patient="timeout" in merged)
    return Call(attempt=attempt, settings=settings, tap=Tap(attempt), patience=patience)
