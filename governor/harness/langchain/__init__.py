"""Govern LangChain, as a chat model.

Middleware would not do: it sees no chunks, and summarisation and tool selection call their model
directly.
"""

import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from .. import needing

with needing("langchain"):
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import BaseMessage
    from langchain_core.outputs import ChatGenerationChunk, ChatResult
    from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
    from langchain_core.utils.function_calling import convert_to_openai_tool

from ...core.attempt import Attempt
from ...core.governor import Governor
from ...core.request import Request
from ...core.session import Session
from ...providers.conversation import Conversation, check_extra_body
from ...providers.fields import field
from ..callers import Caller, Callers, by_route
from ..streaming.asynchronous import AsyncStream
from ..streaming.relay import Source
from .caching import as_chat_anthropic
from .middleware import refuse_ungoverned_fallback
from .model_call import LIMIT_KEYS, ModelCall, streaming_disabled
from .models import NAME_FIELDS, RealModel
from .replies import response_id
from .structured import ROUTE_KEY, structured

__all__ = ["GovernedChatModel", "govern"]

_GOVERNED_KEYS = {"model", "model_name", "background"}


def govern(
    governor: Governor | Session, models: Mapping[str, BaseChatModel], *, model: str | None = None
) -> BaseChatModel:
    """A chat model for `create_agent`, or to call directly. `models` maps routes to real ones.

    The user is the runtime context's `user_id`, or else the config's. The session is its
    `thread_id`. `model` is a route or "auto", or None for the session's selection.
    """
    callers, ready = Callers(governor), {}
    for route, each in by_route(models).items():
        # One that is governed already is unwrapped, so that it is billed once.
        real = (
            each.models[route] if isinstance(each, GovernedChatModel) else RealModel.of(route, each)
        )
        callers.check_model(route, *map(vars(real.model).get, NAME_FIELDS))
        ready[route] = real
    bare = [real.model for real in ready.values()]
    callbacks: list[Any] = [each.callbacks or () for each in bare]  # each a list, or a manager
    handlers = {id(one): one for some in callbacks for one in getattr(some, "handlers", some)}
    governed = GovernedChatModel(
        callers=callers,
        models=ready,
        choice=model,
        disable_streaming=next(filter(None, map(streaming_disabled, bare)), False),
        cache=next((each.cache for each in bare if each.cache is not None), None),
        callbacks=list(handlers.values()) or None,
    )
    return as_chat_anthropic(governed, bare)


def _caller(config: RunnableConfig | None) -> Caller:
    configurable = ensure_config(config).get("configurable") or {}
    user = None
    if runtimes := sys.modules.get("langgraph.runtime"):
        with suppress(RuntimeError):  # outside a graph
            user = field(field(runtimes.get_runtime(), "context"), "user_id")
    return Caller.of(
        conversation=configurable.get("thread_id"),
        user=configurable.get("user_id") if user is None else user,
    )


class GovernedChatModel(BaseChatModel):
    """A chat model whose every call goes through the attempt loop. Get one from `govern`."""

    callers: Callers
    models: dict[str, RealModel]
    choice: str | None

    @property
    def _llm_type(self) -> str:
        return "llm-governor"

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Runnable[Any, Any]:
        """They are bound to the real model once it is chosen. The schemas only give their size."""
        schemas = [t if isinstance(t, dict) else convert_to_openai_tool(t) for t in tools]
        return self.bind(tools=schemas, tool_options={**options, "tools": list(tools)})

    def with_structured_output(self, schema: Any = None, **options: Any) -> Runnable[Any, Any]:
        """By a forced tool call, unless `method` names another of the real models' ways."""
        if options.get("method") in (None, "function_calling"):
            return BaseChatModel.with_structured_output(self, schema, **options)
        bare = {route: real.model for route, real in self.models.items()}
        return structured(self, bare, schema, **options)

    def _get_llm_string(self, stop: list[str] | None = None, **options: Any) -> str:
        """The cache's key. Who calls matters only if the session chooses the model."""
        if self.choice is not None:
            options.pop("caller", None)
        keys = (real.model._get_llm_string(stop, **options) for real in self.models.values())
        return "\n".join((str(self.choice), *keys))

    # LangChain does not give `_agenerate` and `_astream` the config, so these pass on its caller.

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Any:
        """As LangChain's own. `config` names the user and the session."""
        refuse_ungoverned_fallback(GovernedChatModel)
        return await super().ainvoke(input, config, **{"caller": _caller(config), **options})

    def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        """As LangChain's own. `config` names the user and the session."""
        return super().astream(input, config, **{"caller": _caller(config), **options})

    def astream_events(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Any:
        """As LangChain's own. `config` names the user and the session."""
        return super().astream_events(input, config, **{"caller": _caller(config), **options})

    def _generate(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError("a governed chat model is async: use ainvoke or astream")

    async def _request(self, messages: list[BaseMessage], options: dict[str, Any]) -> Request:
        check_extra_body(options.get("extra_body"))
        if overridden := _GOVERNED_KEYS.intersection(options):
            raise ValueError(f"a governed call cannot set {', '.join(sorted(overridden))}")
        session = await self.callers.session(options.pop("caller", None) or _caller(None))
        conversation = Conversation(messages, options.get("tools"))
        tie = options.get("previous_response_id") or conversation.tie
        if any(
            getattr(each.model, "use_previous_response_id", False) for each in self.models.values()
        ):
            tie = next(filter(None, map(response_id, reversed(messages))), tie)
        return session.request(
            conversation.prompt,
            model=self.choice,
            max_output_tokens=next(filter(None, map(options.get, LIMIT_KEYS)), None),
            providers=self.models,
            tied_to=tie,
        )

    def _is_patient(self, options: dict[str, Any]) -> bool:
        has_timeout = any(real.has_timeout for real in self.models.values())
        return has_timeout or options.get("timeout") is not None

    async def _wait_for_rate_limiter(self, attempt: Attempt) -> None:
        """The real model's own, which its public methods would have asked."""
        if (limiter := self.models[attempt.route].model.rate_limiter) is not None:
            try:
                await limiter.aacquire(blocking=True)
            except BaseException:
                attempt.abandon(sent=False)
                raise

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **options: Any,
    ) -> ChatResult:
        async for attempt in await self._request(messages, options):
            async with attempt:
                await self._wait_for_rate_limiter(attempt)
                call = ModelCall(attempt, self.models[attempt.route], messages, stop, options)
                result = await call.generate(is_patient=self._is_patient(options))
        if "options_by_route" in options:
            result.generations[0].message.response_metadata[ROUTE_KEY] = attempt.route
        return result

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **options: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        call: ModelCall
        route = ""

        async def send(attempt: Attempt) -> AsyncIterator[ChatGenerationChunk]:
            nonlocal call, route
            route = attempt.route
            call = ModelCall(attempt, self.models[route], messages, stop, options)
            return call.stream()

        source = Source(
            send=send,
            reader=lambda: call.reader,
            wait_for_turn=self._wait_for_rate_limiter,
            is_patient=self._is_patient(options),
        )
        stream = AsyncStream[ChatGenerationChunk](await self._request(messages, options), source)
        names_route = "options_by_route" in options
        async with await stream.open():
            async for chunk in stream:
                if names_route:
                    chunk.message.response_metadata[ROUTE_KEY], names_route = route, False
                yield chunk
