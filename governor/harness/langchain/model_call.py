"""Calling the real chat model that an attempt was given."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from langchain_core.exceptions import IncompleteStreamError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult

from ...core.attempt import Attempt
from ..callers import lower
from ..deadlines import Patience
from ..tapping import Tap
from .caching import without_cache_marks
from .models import RealModel
from .replies import ChunkReader, read_result

LIMIT_KEYS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict")


def streaming_disabled(model: BaseChatModel) -> Any:
    """Its `disable_streaming`, or True if it has no way to stream."""
    kind = type(model)
    cannot = kind._astream is BaseChatModel._astream and kind._stream is BaseChatModel._stream
    return cannot or model.disable_streaming


class ModelCall:
    """The only place that calls another model's `_agenerate` and `_astream`.

    They are the hooks that LangChain has every model implement, and pyproject.toml bounds its
    version. The public `ainvoke` and `astream` would start a second run inside the governed
    model's: tracers and usage callbacks would count the call twice, and an answer from the cache
    would be charged.
    """

    def __init__(
        self,
        attempt: Attempt,
        real: RealModel,
        messages: list[BaseMessage],
        stop: list[str] | None,
        options: dict[str, Any],
    ) -> None:
        self._attempt, self._tap, self._stop = attempt, Tap(attempt), stop
        self._model, self._messages = real.model, messages
        self._options = _bound(attempt, real, options)
        self.reader = ChunkReader(attempt, self._tap)
        attempt.own_timeout = options.get("timeout") is not None
        attempt.client_retries = real.retries
        if not real.is_anthropic and self._options.pop("cache_control", None):
            self._messages = without_cache_marks(messages)
        if attempt.max_output_tokens is not None and not real.is_tapped:
            self._limit(attempt.max_output_tokens)

    def _limit(self, tokens: int) -> None:
        """Under the call's own key, or else in the model's own field."""
        model, options = self._model, self._options
        if given := [name for name in LIMIT_KEYS if name in options]:
            options |= dict.fromkeys(given, tokens)
        elif name := next((name for name in LIMIT_KEYS if name in type(model).model_fields), None):
            self._model = model.model_copy(update={name: lower(tokens, getattr(model, name))})
            if "options" in options:  # ChatOllama's, which replace its fields
                own = options["options"]
                options["options"] = {**own, name: lower(tokens, own.get(name))}
        else:
            options[LIMIT_KEYS[0]] = tokens

    async def generate(self, *, is_patient: bool) -> ChatResult:
        """The whole reply, reported to the attempt."""
        with self._tap:
            reply = self._model._agenerate(self._messages, self._stop, **self._options)
            result = await Patience(self._attempt, is_patient=is_patient).wait_on_asyncio(reply)
        read_result(self._attempt, self._tap, result)
        return result

    async def stream(self) -> AsyncIterator[ChatGenerationChunk]:
        """The reply in chunks, for `reader`."""
        chunks: Any = self._model._astream(self._messages, self._stop, **self._options)
        try:
            async with aclosing(chunks):
                with self._tap:  # the request is sent on the way to the first chunk
                    first = await anext(chunks, None)
                if first is not None:
                    yield first
                    async for chunk in chunks:
                        yield chunk
        except IncompleteStreamError:
            if self._tap.exchange is None:  # or else the reader judges the stream's own ending
                raise
        finally:
            self._tap.salvage()


def _bound(attempt: Attempt, real: RealModel, given: dict[str, Any]) -> dict[str, Any]:
    """The call's options, with its tools as the real model binds them."""
    model: BaseChatModel = real.model
    options = dict(given)
    options |= options.pop("options_by_route", {}).get(attempt.route, {})
    options.pop("ls_structured_output_format", None)
    if "tool_options" not in options and "options_by_route" in given:
        return options
    binding, tools = dict(options.pop("tool_options", {})), options.pop("tools", None)
    tools = binding.pop("tools", tools)
    binding.pop("ls_structured_output_format", None)
    if not tools:
        return options | {name: value for name, value in binding.items() if name != "tool_choice"}
    # A forced tool is how structured output is asked for, so it is the last answer.
    if attempt.finalize and binding.get("tool_choice") in (None, "auto"):
        binding["tool_choice"] = {"type": "none"} if real.is_anthropic else "none"
    if not real.is_anthropic and "cache_control" in binding:
        options["cache_control"] = binding.pop("cache_control")
    bound: Any = model.bind_tools(tools, **binding)
    options |= bound.kwargs
    return options
