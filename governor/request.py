"""The attempt loop: the one primitive that every adapter is built on."""

from typing import Self

import anyio
from attrs import define
from uuid_utils import uuid7

from .actors.actor import CLOSING
from .actors.replies import Future
from .attempt import Attempt, Phase
from .protocol.decision import Decision
from .protocol.errors import Refusal
from .protocol.messages import Admit, Grant, Retry
from .protocol.records import OpenedSession, SessionState
from .protocol.values import Prompt, estimate_tokens, text_size
from .runtime import Runtime


class Cursor:
    """Where a session stands. It lives only as long as the host keeps the session."""

    __slots__ = ("__weakref__", "last", "resumed", "runtime", "state", "step", "turn")

    def __init__(self, runtime: Runtime, opened: OpenedSession) -> None:
        self.runtime = runtime
        self.state = opened.state
        self.last: Decision | None = None
        self.turn = self.step = 0
        self.resumed = False
        self.resume(opened)

    def resume(self, opened: OpenedSession) -> None:
        self.update(opened.state)
        last = opened.last_decision
        if last is not None and (last.turn, last.step) > (self.turn, self.step):
            self.last, self.turn, self.step, self.resumed = last, last.turn, last.step, True

    def update(self, state: SessionState) -> None:
        if state.revision > self.state.revision:
            self.state = state

    def advance(self, prompt: Prompt) -> tuple[int, int]:
        if prompt.tool_result and self.turn:
            self.step += 1
        else:
            self.turn, self.step = self.turn + 1, 1
        return self.turn, self.step


@define(weakref_slot=False)
class Request:
    """One logical model call. Iterate it with `async for`."""

    cursor: Cursor
    prompt: Prompt
    model: str | None
    max_output_tokens: int | None
    providers: frozenset[str] | None

    def __aiter__(self) -> "Attempts":
        # An object that only the `for` statement holds, so that leaving the loop is noticed.
        return Attempts(self)


class Attempts:
    __slots__ = ("_attempt", "_context_tokens", "_id", "_place", "_request")

    def __init__(self, request: Request) -> None:
        self._attempt: Attempt | None = None
        self._request = request
        self._id = str(uuid7())
        prompt = request.prompt
        self._place: tuple[int, int] | None = request.cursor.advance(prompt)
        context = prompt.context_tokens
        self._context_tokens = (
            estimate_tokens(text_size(prompt.text)) if context is None else context
        )

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Attempt:
        last, place, retry = self._attempt, self._place, None
        if place is None:
            raise StopAsyncIteration
        self._place = None  # whatever is raised below ends the loop
        if last is not None:
            if last._phase is not Phase.ENDED:
                self._withdraw(last)
                raise RuntimeError("make the call inside `async with attempt:`")
            retry = last._retry
            if retry is None:
                raise StopAsyncIteration
            if retry.delay:
                await anyio.sleep(retry.delay)

        request = self._request
        cursor = request.cursor
        runtime = cursor.runtime
        reply: Future[Grant] = runtime.expect(self._id)
        runtime.system.identity.send(
            Admit(
                reply,
                self._id,
                last.index + 1 if last else 0,
                cursor.state,
                cursor.last,
                cursor.resumed,
                *place,
                request.prompt,
                self._context_tokens,
                request.model,
                request.max_output_tokens,
                request.providers,
                retry,
                last.decision.classification if last else None,
            )
        )
        grant = await reply.get(self._give_back)
        attempt = self._accept(grant, retry)
        if isinstance(attempt, Refusal):
            raise attempt.error(self._id)
        if runtime.system.closing:
            attempt.abandon()
            raise CLOSING.error(self._id)
        self._attempt, self._place = attempt, place
        return attempt

    def _accept(self, grant: Grant, retry: Retry | None) -> Attempt | Refusal:
        cursor = self._request.cursor
        cursor.last, cursor.resumed = grant.decision, False
        cursor.update(grant.session)
        if isinstance(grant.outcome, Refusal):
            return grant.outcome
        return Attempt(cursor.runtime, grant, grant.outcome, self._context_tokens, retry)

    def _give_back(self, grant: Grant) -> None:
        """The caller was cancelled while its decision was being stored."""
        attempt = self._accept(grant, None)
        if isinstance(attempt, Attempt):
            attempt.abandon()

    @staticmethod
    def _withdraw(attempt: Attempt) -> None:
        if attempt._phase is Phase.OFFERED:
            attempt.abandon()

    def __del__(self) -> None:
        attempt = self._attempt
        if attempt is not None and attempt._phase is Phase.OFFERED:
            attempt._runtime.soon(lambda: Attempts._withdraw(attempt))
