"""Govern pydantic-ai, as a capability."""

from collections import ChainMap
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, Self

from .. import needing

with needing("pydantic-ai"):
    from pydantic_ai import RunContext
    from pydantic_ai.capabilities import (
        AbstractCapability,
        CapabilityOrdering,
        ModelFallback,
        RetryOnModelErrors,
    )
    from pydantic_ai.exceptions import RetryModelRequest, UserError
    from pydantic_ai.messages import ModelMessage, ModelResponse
    from pydantic_ai.models import Model, ModelRequestContext, StreamedResponse
    from pydantic_ai.models.fallback import FallbackModel
    from pydantic_ai.models.wrapper import WrapperModel

from ...core.attempt import Attempt
from ...core.governor import Governor
from ...core.session import Session
from ...protocol.errors import GovernorError, rival_owner
from ..callers import Caller, Callers, by_route, lower
from ..messages import Conversation, check_extra_body
from .history import plain, server_state
from .replies import conclude_with, report_response
from .streams import metered

__all__ = ["govern"]


def govern(
    governor: Governor | Session, models: Mapping[str, Model], *, model: str | None = None
) -> AbstractCapability[object]:
    """For `Agent(capabilities=[...])`. `models` maps the policy's routes to real models.

    The run's `user_id` and `conversation_id` name the user and the session. `model` is a route
    or "auto", or None for the session's selection.
    """
    for each in models.values():
        check_extra_body((each.settings or {}).get("extra_body"))
    if any(isinstance(each, FallbackModel) for each in models.values()):
        raise rival_owner("FallbackModel")
    return _Governed(Callers(governor), by_route(models), model)


@dataclass
class _Governed(AbstractCapability[Any]):
    """Each run has a copy, which holds the step that is under way."""

    callers: Callers
    models: dict[str, Model]
    choice: str | None
    context: Any = field(default=None, init=False)
    attempts: AsyncIterator[Attempt] = field(init=False)
    admitted: Attempt | None = field(default=None, init=False)
    route: str = field(default="", init=False)

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")  # so that nothing changes the model after

    def listens_to(self, event: object) -> bool:
        return False  # the default searches for event handlers, at each chunk

    def get_model(self) -> Model:
        return _Borrowed(next(iter(self.models.values())))

    async def for_run(self, ctx: RunContext[Any]) -> "_Governed":
        return _Governed(self.callers, self.models, self.choice)

    async def before_run(self, ctx: RunContext[Any]) -> None:
        def check(other: AbstractCapability[Any]) -> None:
            if isinstance(other, ModelFallback | RetryOnModelErrors) or (
                isinstance(other, _Governed) and other is not self
            ):
                raise rival_owner(
                    "a second govern()" if isinstance(other, _Governed) else type(other).__name__
                )

        self.context = ctx
        if ctx.root_capability is not None:
            ctx.root_capability.apply(check)

    async def admit(
        self, messages: Sequence[ModelMessage], settings: Any, parameters: Any, choice: str | None
    ) -> Attempt:
        ctx, settings = self.context, settings or {}
        check_extra_body(settings.get("extra_body"))
        session = await self.callers.session(
            Caller.of(conversation=ctx.conversation_id, user=ctx.user_id)
        )
        tools = [
            (t.name, t.description, t.parameters_json_schema)
            for t in parameters.function_tools + parameters.output_tools
        ]
        conversation = Conversation(
            plain(messages), tools, getattr(messages[-1], "instructions", None)
        )
        defaults = (dict(each.settings or {}) for each in self.models.values())
        request = session.request(
            conversation.prompt,
            model=choice,
            max_output_tokens=settings.get("max_tokens"),
            providers=self.models,
            tied_to=server_state(messages, ChainMap(settings, *defaults)) or conversation.tie,
        )
        self.attempts = aiter(request)
        return await anext(self.attempts)

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        step, self.context = request_context, ctx
        if self.admitted is None or step.attempt == 1:
            self.admitted = await self.admit(
                step.messages, step.model_settings, step.model_request_parameters, self.choice
            )
        self.route = self.admitted.route
        return replace(step, model=self.models[self.route])

    def get_wrapper_model(self, model: Model) -> Model:
        return _Metered(model, self)

    async def on_model_request_error(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, error: Exception
    ) -> ModelResponse:
        if self.admitted is None or isinstance(error, GovernorError):
            raise error
        raise RetryModelRequest(_Borrowed(self.models[self.admitted.route]))


class _Borrowed(WrapperModel):
    """A model that a run may use but not close.

    A run enters any model that a capability hands it, and at its end closes the provider's client,
    which other runs may be using.
    """

    @property
    def settings(self) -> None:
        """None, or this model's settings would become the run's, and go to every provider."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass


@dataclass
class _Call:
    attempt: Attempt
    settings: Any


class _Metered(WrapperModel):
    """Makes each call of the model inside the attempt that the run was admitted with."""

    def __init__(self, wrapped: Model, run: _Governed) -> None:
        super().__init__(wrapped)
        self._run = run

    @asynccontextmanager
    async def _attempt(self, messages: Any, settings: Any, parameters: Any) -> AsyncIterator[_Call]:
        run, failure = self._run, None
        attempt, run.admitted = run.admitted, None
        if attempt is None:  # a second call in one step, such as the rest of a paused answer
            route = next((r for r, m in run.models.items() if m is self.wrapped), run.route)
            attempt = await run.admit(messages, settings, parameters, route or run.choice)
        if self.wrapped.model_id != run.models[attempt.route].model_id:
            raise rival_owner("a capability that changes the model")
        own_limit = {**(self.wrapped.settings or {}), **(settings or {})}.get("max_tokens")
        settings = {**(settings or {}), "max_retries": 0}
        attempt.own_timeout = "timeout" in settings
        if attempt.max_output_tokens is not None:
            settings["max_tokens"] = lower(attempt.max_output_tokens, own_limit)
        if attempt.finalize:
            settings["tool_choice"] = "none"
        async with attempt:
            try:
                yield _Call(attempt, settings)
            except Exception as error:
                failure = error
                raise
        if failure is not None:
            try:
                run.admitted = await anext(run.attempts)
            except GovernorError as refusal:
                raise refusal from None  # or its traceback would show the provider's words
            raise failure

    async def request(
        self, messages: Any, model_settings: Any, model_request_parameters: Any
    ) -> ModelResponse:
        async with self._attempt(messages, model_settings, model_request_parameters) as call:
            response = await self.wrapped.request(messages, call.settings, model_request_parameters)
            report_response(call.attempt, response)
            conclude_with(call.attempt, response)
        return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: Any,
        model_settings: Any,
        model_request_parameters: Any,
        run_context: Any = None,
    ) -> AsyncGenerator[StreamedResponse]:
        async with (
            self._attempt(messages, model_settings, model_request_parameters) as call,
            self.wrapped.request_stream(
                messages, call.settings, model_request_parameters, run_context
            ) as stream,
        ):
            try:
                yield metered(call.attempt, stream)
            finally:
                if not call.attempt.ended:
                    report_response(call.attempt, stream.get())

    async def compact_messages(self, *_: Any, **__: Any) -> NoReturn:
        raise UserError("a provider's own compaction cannot be governed")
