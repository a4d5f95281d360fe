"""The attempt loop: the one primitive that every adapter is built on."""

from typing import Self

import anyio
from attrs import define, evolve
from uuid_utils import uuid7

from ..actors.runtime.actor import CLOSING
from ..actors.runtime.replies import Future
from ..protocol.codec import tie_key
from ..protocol.config.routes import split_route
from ..protocol.errors import Code, GovernorError, Refusal
from ..protocol.host import Complete
from ..protocol.messages import Admit, Classified, Errand, Grant, Retry
from ..protocol.values import AUTO, UNKNOWN, Prompt
from . import conversation_log
from .attempt import Attempt, Phase
from .cursor import Cursor


@define(weakref_slot=False)
class Request:
    """One logical model call. Iterate it with `async for`."""

    cursor: Cursor
    prompt: Prompt
    model: str | None
    max_output_tokens: int | None
    providers: frozenset[str] | None
    complete: Complete | None = None
    errand: Errand | None = None
    tied_to: str | None = None
    unroutable: Refusal | None = None

    def __aiter__(self) -> "Attempts":
        # An object that only the `for` statement holds, so that leaving the loop is noticed.
        return Attempts(self)


def _unroutable(request: Request, why: str) -> Request:
    return evolve(request, tied_to=None, unroutable=Refusal(Code.PROVIDER_UNAVAILABLE, why))


async def _pinned(request: Request) -> Request:
    """The same request, kept to the provider that it is tied to."""
    runtime, reach, key = request.cursor.runtime, request.providers, tie_key(request.tied_to or "")
    providers = {split_route(name)[0] for name in reach or ()}
    route = providers.pop() if len(providers) == 1 else None
    route = await runtime.tied_route(key) or route
    state, system = request.cursor.state, runtime.system
    name = request.model or (state.selection_mode != AUTO and state.manual_route) or AUTO
    chosen = None
    if name != AUTO:
        named = system.catalogue.names(system.ledger.policy).resolve(name, reach)
        chosen = named if isinstance(named, str) else None
    route = route or chosen
    why = "this request refers to a response or signed reasoning from"
    if route is None:
        return _unroutable(request, f"{why} an unknown provider; name its route as `model`")
    if chosen and split_route(chosen)[0] != split_route(route)[0]:
        return _unroutable(request, f"{why} {route}, so it cannot go to {chosen}")
    provider = split_route(route)[0]
    kept = frozenset(name for name in (reach or [provider]) if split_route(name)[0] == provider)
    return evolve(request, providers=kept, tied_to=None)


class Attempts:
    __slots__ = ("_attempt", "_began", "_context_tokens", "_id", "_place", "_request")

    def __init__(self, request: Request) -> None:
        self._attempt: Attempt | None = None
        self._request = request
        self._id = str(uuid7())
        self._began = 0
        prompt, cursor = request.prompt, request.cursor
        self._place: tuple[int, int] | None = (
            (cursor.turn, cursor.step) if request.errand else cursor.advance(prompt)
        )
        self._context_tokens = prompt.size

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Attempt:
        last, place, retry = self._attempt, self._place, None
        if place is None:
            raise StopAsyncIteration
        self._place = None  # whatever is raised below ends the loop
        if last is not None:
            if last._phase is not Phase.ENDED:
                if last._phase is Phase.OFFERED:
                    last.abandon()
                raise RuntimeError("make the call inside the `with attempt` block")
            retry = last._retry
            if retry is None:
                raise StopAsyncIteration
            if retry.delay:
                await anyio.sleep(retry.delay)

        request = self._request
        cursor = request.cursor
        runtime = cursor.runtime
        system = runtime.system
        if cursor.posted:
            await cursor.catch_up()
        if request.tied_to is not None:
            request = self._request = await _pinned(request)
        self._began = self._began or system.clock.now()
        reply: Future[Grant] = runtime.expect(self._id)
        previous, final = cursor.before(request.prompt)
        admit = Admit(
            reply,
            self._id,
            last.index + 1 if last else 0,
            cursor.state,
            None if request.errand else previous,
            cursor.resumed,
            *place,
            request.prompt,
            self._context_tokens,
            request.model,
            request.max_output_tokens,
            request.providers,
            request.errand,
            system.harness.complete or request.complete,
            self._began,
            retry,
            last.decision.classification if last else None,
            final if isinstance(final, bool) else not final.fruitless,
        )
        if request.unroutable is None:
            system.identity.send(admit)
        else:
            system.router.send(Classified(admit, UNKNOWN, request.unroutable))
        if system.harness.append_decision is None or request.errand:
            attempt = self._accept(await reply.get(self._give_back), retry)
        else:
            attempt = await self._accept_logged(reply, retry)
        if isinstance(attempt, Refusal):
            raise attempt.error(self._id)
        if system.closing:
            attempt.abandon()
            raise CLOSING.error(self._id)
        self._attempt, self._place = attempt, place
        return attempt

    async def _accept_logged(self, reply: Future[Grant], retry: Retry | None) -> Attempt | Refusal:
        try:
            grant = await reply.get(self._give_back)
        except GovernorError as error:
            return conversation_log.failure(error)
        attempt = self._accept(grant, retry)
        try:
            await conversation_log.commit(self._request.cursor.runtime, grant.decision)
        except BaseException as error:
            if isinstance(attempt, Attempt):
                attempt.abandon()
            if not isinstance(error, GovernorError):
                raise
            return attempt if isinstance(attempt, Refusal) else conversation_log.failure(error)
        return attempt

    def _accept(self, grant: Grant, retry: Retry | None) -> Attempt | Refusal:
        request, outcome = self._request, grant.outcome
        cursor = request.cursor
        accepted: Attempt | Refusal = (
            outcome
            if isinstance(outcome, Refusal)
            else Attempt(cursor.runtime, grant, outcome, self._context_tokens, retry)
        )
        if request.errand is None:
            attempt = accepted if isinstance(accepted, Attempt) else None
            cursor.note(request.prompt, grant.decision, attempt)
        cursor.update(grant.session)
        return accepted

    def _give_back(self, grant: Grant) -> None:
        """The caller was cancelled while its decision was being stored."""
        attempt = self._accept(grant, None)
        if isinstance(attempt, Attempt):
            attempt.abandon()

    @staticmethod
    def _forgotten(attempt: Attempt) -> None:
        if attempt._phase is Phase.OFFERED:
            why = "an attempt was never entered; if its call was made, it was not billed"
            attempt._runtime.warn_once(why)
            attempt.abandon()

    def __del__(self) -> None:
        attempt = self._attempt
        if attempt is not None and attempt._phase is Phase.OFFERED:
            attempt._runtime.soon(lambda: Attempts._forgotten(attempt))
