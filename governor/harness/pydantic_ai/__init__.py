"""Govern pydantic-ai, as a capability."""

from collections import ChainMap
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any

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
from ...core.request import Request
from ...core.session import Session
from ...protocol.errors import GovernorError, rival_owner
from ...providers.conversation import Conversation, check_extra_body
from ..callers import Caller, Callers, by_route
from .calls import Call, prepare
from .history import plain, server_state
from .models import Borrowed, innermost, with_tap
from .replies import report_so_far
from .streams import metered

__all__ = ["govern"]

# Where a capability keeps a model that it runs outside the agent's own calls.
_OWN_MODELS = ("fallback_subagent_model", "fallback_image_model")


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
    callers = Callers(governor)
    for route, each in by_route(models).items():
        if innermost(each).system not in ("test", "function"):
            callers.check_model(route, innermost(each).model_name)
    return _Governed(callers, {route: with_tap(each) for route, each in models.items()}, model)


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
        return Borrowed(next(iter(self.models.values())))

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
            if any(getattr(other, name, None) for name in _OWN_MODELS):
                raise UserError(
                    f"{type(other).__name__} would call a model of its own, which is not governed; "
                    "leave out its fallback model, or use a tool that runs a governed agent"
                )

        self.context = ctx
        if ctx.root_capability is not None:
            ctx.root_capability.apply(check)

    async def admit(
        self, messages: Sequence[ModelMessage], settings: Any, parameters: Any, choice: str | None
    ) -> Attempt:
        self.attempts = aiter(await self.request(messages, settings, parameters, choice))
        return await anext(self.attempts)

    async def request(
        self, messages: Sequence[ModelMessage], settings: Any, parameters: Any, choice: str | None
    ) -> Request:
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
        return session.request(
            conversation.prompt,
            model=choice,
            max_output_tokens=settings.get("max_tokens"),
            providers=self.models,
            tied_to=server_state(messages, ChainMap(settings, *defaults)) or conversation.tie,
        )

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        step, self.context = request_context, ctx
        if self.admitted is None or step.attempt == 1:
            self.give_back()
            self.admitted = await self.admit(
                step.messages, step.model_settings, step.model_request_parameters, self.choice
            )
        self.route = self.admitted.route
        return replace(step, model=_Compacting(self.models[self.route], self))

    def give_back(self) -> None:
        """A step is prepared again after a compaction, and so is admitted again."""
        if self.admitted is not None:
            self.admitted.abandon()
            self.admitted = None

    def get_wrapper_model(self, model: Model) -> Model:
        return _Metered(model, self)

    async def on_model_request_error(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, error: Exception
    ) -> ModelResponse:
        if self.admitted is None or isinstance(error, GovernorError):
            raise error
        raise RetryModelRequest(Borrowed(self.models[self.admitted.route]))


class _Metered(WrapperModel):
    """Makes each call of the model inside the attempt that the run was admitted with."""

    def __init__(self, wrapped: Model, run: _Governed) -> None:
        super().__init__(wrapped)
        self._run = run

    @asynccontextmanager
    async def _attempt(self, messages: Any, settings: Any, parameters: Any) -> AsyncIterator[Call]:
        run, failure = self._run, None
        attempt, run.admitted = run.admitted, None
        if attempt is None:  # a second call in one step, such as the rest of a paused answer
            attempt = await run.admit(messages, settings, parameters, run.route or run.choice)
        if self.wrapped.model_id != run.models[attempt.route].model_id:
            raise rival_owner("a capability that changes the model")
        async with attempt:
            try:
                yield prepare(attempt, self.wrapped, settings)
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
            return await call.whole(
                self.wrapped.request(messages, call.settings, model_request_parameters)
            )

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
            AsyncExitStack() as exit,
        ):
            opening = self.wrapped.request_stream(
                messages, call.settings, model_request_parameters, run_context
            )
            with call.tap:
                stream = await call.patience.wait_on_asyncio(exit.enter_async_context(opening))
            try:
                yield metered(call.attempt, call.tap, call.patience, stream)
            finally:
                if not call.attempt.ended:
                    report_so_far(call.attempt, call.tap, stream.get())


class _Compacting(WrapperModel):
    """A provider's own compaction is called on the step's model, outside `get_wrapper_model`."""

    def __init__(self, wrapped: Model, run: _Governed) -> None:
        super().__init__(wrapped)
        self._run, self._route = run, run.route

    async def compact_messages(
        self, request_context: ModelRequestContext, *, instructions: str | None = None
    ) -> ModelResponse:
        step = request_context
        self._run.give_back()
        request = await self._run.request(
            step.messages, step.model_settings, step.model_request_parameters, self._route
        )
        async for attempt in request:
            async with attempt:
                model = self._run.models[attempt.route]
                call = prepare(attempt, model, step.model_settings)
                sent = replace(step, model=model, model_settings=call.settings)
                response = await call.whole(model.compact_messages(sent, instructions=instructions))
        return response
