"""Govern LangChain, as a chat model.

Middleware would not do: it sees no chunks, and summarisation and tool selection call their model
directly.
"""

import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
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
from ...protocol.errors import rival_owner
from ..callers import Caller, Callers, by_route, lower
from ..messages import Conversation, check_extra_body, field
from ..streaming.asynchronous import AsyncStream
from ..streaming.relay import Source
from .model_call import ModelCall
from .replies import ChunkReader, read_result, read_stream_error, reading_errors, response_id

__all__ = ["GovernedChatModel", "govern"]

_LIMIT_KEYS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_GOVERNED_KEYS = {"model", "model_name", "background"}


def govern(
    governor: Governor | Session, models: Mapping[str, BaseChatModel], *, model: str | None = None
) -> BaseChatModel:
    """A chat model for `create_agent`, or to call directly. `models` maps routes to real ones.

    The user is the runtime context's `user_id`, or else the config's. The session is its
    `thread_id`. `model` is a route or "auto", or None for the session's selection.
    """
    ready = {}
    for route, each in by_route(models).items():
        if isinstance(each, GovernedChatModel):  # unwrapped, so that it is billed once
            each = each.models[route]
        if not isinstance(each, BaseChatModel):
            raise TypeError(f"give {route} a plain chat model, and bind to the governed one")
        check_extra_body(getattr(each, "extra_body", None))
        if getattr(each, "max_retries", 0) != 0:
            raise rival_owner(f"the model for {route} (construct it with max_retries=0)")
        if not getattr(each, "stream_usage", True):
            each = each.model_copy(update={"stream_usage": True})
        ready[route] = each
    unstreamed: Any = next(filter(None, (each.disable_streaming for each in ready.values())), False)
    return GovernedChatModel(
        callers=Callers(governor), models=ready, choice=model, disable_streaming=unstreamed
    )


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
    models: dict[str, BaseChatModel]
    choice: str | None

    @property
    def _llm_type(self) -> str:
        return "llm-governor"

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Runnable[Any, Any]:
        """They are bound to the real model once it is chosen. The schemas only give their size."""
        schemas = [t if isinstance(t, dict) else convert_to_openai_tool(t) for t in tools]
        return self.bind(tools=schemas, tool_options={**options, "tools": list(tools)})

    def with_structured_output(self, schema: Any = None, **options: Any) -> Runnable[Any, Any]:
        """As LangChain's own, always by a forced tool call."""
        if options.get("method") == "json_mode":
            raise ValueError(
                "a governed model gives structured output by a tool call, not json_mode"
            )
        return super().with_structured_output(schema, **options)

    # LangChain does not give `_agenerate` and `_astream` the config, so these pass on its caller.

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Any:
        """As LangChain's own. `config` names the user and the session."""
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
        if any(getattr(each, "use_previous_response_id", False) for each in self.models.values()):
            tie = next(filter(None, map(response_id, reversed(messages))), tie)
        return session.request(
            conversation.prompt,
            model=self.choice,
            max_output_tokens=next(filter(None, map(options.get, _LIMIT_KEYS)), None),
            providers=self.models,
            tied_to=tie,
        )

    def _prepare(self, attempt: Attempt, options: dict[str, Any]) -> ModelCall:
        model, options = self.models[attempt.route], dict(options)
        binding, tools = dict(options.pop("tool_options", {})), options.pop("tools", None)
        tools = binding.pop("tools", tools)
        binding.pop("ls_structured_output_format", None)
        attempt.own_timeout = options.get("timeout") is not None
        if tools:
            # A forced tool is how structured output is asked for, so it is the last answer.
            if attempt.finalize and binding.get("tool_choice") in (None, "auto"):
                anthropic = "anthropic" in model.asdict()["_type"]
                binding["tool_choice"] = {"type": "none"} if anthropic else "none"
            bound: Any = model.bind_tools(tools, **binding)
            options |= bound.kwargs
        else:
            options |= {name: value for name, value in binding.items() if name != "tool_choice"}
        if attempt.max_output_tokens is not None:
            given = [name for name in _LIMIT_KEYS if name in options]
            own = None if given else next(filter(None, map(vars(model).get, _LIMIT_KEYS)), None)
            options |= dict.fromkeys(
                given or _LIMIT_KEYS[:1], lower(attempt.max_output_tokens, own)
            )
        return ModelCall(model, options)

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **options: Any,
    ) -> ChatResult:
        async for attempt in await self._request(messages, options):
            async with attempt:
                call = self._prepare(attempt, options)
                with reading_errors(attempt):
                    result = await call.generate(messages, stop)
                read_result(attempt, result)
        return result

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **options: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        async def send(attempt: Attempt) -> AsyncIterator[ChatGenerationChunk]:
            return self._prepare(attempt, options).stream(messages, stop)

        structured = "response_format" in {**options, **options.get("tool_options", {})}
        on_error = partial(read_stream_error, structured=structured)
        source = Source(send=send, reader=ChunkReader, on_error=on_error)
        stream = AsyncStream[ChatGenerationChunk](await self._request(messages, options), source)
        async with await stream.open():
            async for chunk in stream:
                yield chunk
