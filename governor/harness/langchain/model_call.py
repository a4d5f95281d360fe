"""Calling the real chat model that an attempt was given."""

from collections.abc import AsyncIterator
from typing import Any

from attrs import frozen
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult


@frozen
class ModelCall:
    """The only place that calls another model's `_agenerate` and `_astream`.

    They are the hooks that LangChain has every model implement, and pyproject.toml bounds its
    version. The public `ainvoke` and `astream` would start a second run inside the governed
    model's: tracers and usage callbacks would count the call twice, and an answer from the cache
    would be charged.
    """

    model: BaseChatModel
    options: dict[str, Any]

    async def generate(self, messages: list[BaseMessage], stop: list[str] | None) -> ChatResult:
        """The whole reply."""
        return await self.model._agenerate(messages, stop, **self.options)

    def stream(
        self, messages: list[BaseMessage], stop: list[str] | None
    ) -> AsyncIterator[ChatGenerationChunk]:
        """The reply in chunks."""
        return self.model._astream(messages, stop, **self.options)
