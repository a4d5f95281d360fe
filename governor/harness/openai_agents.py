"""Govern the OpenAI Agents SDK.

Its own models run on a governed `openai` client. That is where a stream that ends early, and
usage that is missing, can still be seen: the SDK hides both.
"""

from collections.abc import AsyncIterator, Mapping
from types import SimpleNamespace
from typing import Any, Literal

from . import needing

with needing("openai-agents"):
    from agents import Model, ModelSettings, OpenAIChatCompletionsModel, OpenAIResponsesModel
    from agents.items import ModelResponse
    from openai import AsyncOpenAI

from ..core.session import Session
from ..protocol.errors import rival_owner
from ..providers.apis import Body
from .openai import SDK, AsyncGovernedOpenAI
from .sdk import ClientProxy

__all__ = ["govern"]


def govern(
    session: Session,
    clients: Mapping[str, AsyncOpenAI | AsyncGovernedOpenAI],
    *,
    model: str | None = None,
    api: Literal["chat_completions", "responses"] = "chat_completions",
) -> Model:
    """A model for `RunConfig(model=...)`, which then serves every agent of the run.

    `model` is a route or "auto", or None for the session's selection.
    """
    if api not in ("chat_completions", "responses"):
        raise ValueError("api must be chat_completions or responses")
    for_model = _reasoning_for if api == "chat_completions" else None
    governed = AsyncGovernedOpenAI(ClientProxy(SDK, session, clients, for_model=for_model))
    choice = {} if model is None else {"model": model}

    def through(methods: Any) -> SimpleNamespace:
        async def create(*, model: str, **arguments: Any) -> Any:
            if arguments.get("stream") is True and api == "chat_completions":
                arguments["stream_options"] = {"include_usage": True}  # for the run's own totals
            return await methods.create(**arguments, **choice)

        return SimpleNamespace(create=create)

    client: Any = SimpleNamespace(
        base_url="llm-governor:",  # so that the SDK adds nothing that only OpenAI takes
        chat=SimpleNamespace(completions=through(governed.chat.completions)),
        responses=through(governed.responses),
    )
    if api == "responses":
        return _Governed(OpenAIResponsesModel(model or "auto", client))
    return _Governed(
        OpenAIChatCompletionsModel(
            model or "auto", client, should_replay_reasoning_content=lambda _: True
        )
    )


def _reasoning_for(body: Body, model: str) -> Body:
    """The SDK's own rule, once the model is known: only DeepSeek takes its reasoning back."""
    if "deepseek" in model.lower():
        return {}
    messages = body["messages"]
    return {
        "messages": [{k: v for k, v in m.items() if k != "reasoning_content"} for m in messages]
    }


class _Governed(Model):
    def __init__(self, inner: Model) -> None:
        self._inner = inner

    async def get_response(self, *arguments: Any, **options: Any) -> ModelResponse:
        _refuse_rival(*arguments, *options.values())
        return await self._inner.get_response(*arguments, **options)

    def stream_response(self, *arguments: Any, **options: Any) -> AsyncIterator[Any]:
        _refuse_rival(*arguments, *options.values())
        return self._inner.stream_response(*arguments, **options)


def _refuse_rival(*arguments: object) -> None:
    for settings in arguments:
        if isinstance(settings, ModelSettings) and settings.retry and settings.retry.max_retries:
            raise rival_owner("ModelSettings.retry")
