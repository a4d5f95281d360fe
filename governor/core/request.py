"""The attempt loop: the one primitive that every adapter is built on."""

from typing import Self

import anyio
from attrs import define
from uuid_utils import uuid7

from ..actors.runtime.replies import Future
from ..protocol.errors import CLOSING, GovernorError, Refusal
from ..protocol.host import Complete
from ..protocol.messages import Admit, Grant
from ..protocol.request import AttemptRequest, Findings, Retry, SideCall
from ..protocol.sessions import SessionState
from ..protocol.values import Prompt
from . import affinity, conversation_log
from .attempt import Attempt, Phase
from .fitting import Lessons
from .runtime import Runtime
from .tracker import Position, SessionTracker


@define(kw_only=True, weakref_slot=False)
class Request:
    """One logical model call. Get one from `Session.request`, and iterate it with `async for`."""

    tracker: SessionTracker
    prompt: Prompt
    model: str | None = None
    max_output_tokens: int | None = None
    providers: frozenset[str] | None = None
    complete: Complete | None = None
    side_call: SideCall | None = None
    tied_to: str | None = None

    @property
    def runtime(self) -> Runtime:
        """For adapters."""
        return self.tracker.runtime

    def __aiter__(self) -> "Attempts":
        # An object that only the `for` statement holds, so that leaving the loop is noticed.
        return Attempts(self)


class Attempts:
    """Asks for each attempt in turn, until one needs no other after it."""

    __slots__ = ("_attempt", "_began", "_id", "_lessons", "_position", "_reach", "_request")

    def __init__(self, request: Request) -> None:
        self._attempt: Attempt | None = None
        self._request = request
        self._id = str(uuid7())
        self._began = 0
        self._lessons: Lessons = {}
        self._reach: frozenset[str] | Refusal | None = request.providers
        tracker = request.tracker
        self._position: Position | None = (
            tracker.position if request.side_call else tracker.advance(request.prompt)
        )

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Attempt:
        last, position, retry = self._attempt, self._position, None
        if position is None:
            raise StopAsyncIteration
        self._position = None  # whatever is raised below ends the loop
        if last is not None:
            if (retry := _retry_after(last)) is None:
                raise StopAsyncIteration
            if retry.delay:
                await anyio.sleep(retry.delay)

        request = self._request
        tracker = request.tracker
        system = tracker.runtime.system
        if tracker.posted:
            await tracker.catch_up()
        if request.tied_to is not None and last is None:
            self._reach = await affinity.reach_for(
                request.tied_to, tracker, request.model, request.providers
            )
        outcome = self._ask(position, retry)
        if system.harness.append_decision is None or request.side_call:
            attempt = await outcome.attempt.get(_give_back)
        else:
            attempt = await _logged(tracker.runtime, outcome)
        if isinstance(attempt, Refusal):
            raise attempt.error(self._id)
        if system.is_closing:
            attempt.abandon()
            raise CLOSING.error(self._id)
        self._attempt, self._position = attempt, position
        return attempt

    def _ask(self, position: Position, retry: Retry | None) -> "_Outcome":
        request, last, reach = self._request, self._attempt, self._reach
        tracker = request.tracker
        system = tracker.runtime.system
        self._began = self._began or system.clock.now()
        turn = tracker.turn_of(request.prompt)
        asked = AttemptRequest(
            id=self._id,
            index=last.index + 1 if last else 0,
            prompt=request.prompt,
            context_tokens=request.prompt.size,
            model=request.model,
            max_output_tokens=request.max_output_tokens,
            providers=request.providers if isinstance(reach, Refusal) else reach,
            side_call=request.side_call,
            complete=system.harness.complete or request.complete,
            began=self._began,
            retry=retry,
            turn=position.turn,
            step=position.step,
            previous=None if request.side_call else turn.decision,
            resumed=tracker.resumed,
            had_last_answer=turn.had_last_answer,
        )
        outcome = _Outcome(system.expect(self._id), tracker, asked, tracker.state, self._lessons)
        findings = Findings(
            tracker.state, classification=last.decision.classification if last else None
        )
        admit = Admit(outcome, asked, findings)
        if isinstance(reach, Refusal):
            system.router.send(admit.refused(reach))
        else:
            system.identity.send(admit)
        return outcome

    def __del__(self) -> None:
        attempt = self._attempt
        if attempt is not None and attempt._phase is Phase.OFFERED:
            attempt._runtime.soon(lambda: _forgotten(attempt))


@define(weakref_slot=False)
class _Outcome:
    """The `Reply` to an `Admit`.

    It makes the attempt at once, without waiting for the caller's task to run. So a governor
    that is closing knows of every attempt that has been granted.
    """

    attempt: Future[Attempt | Refusal]
    _tracker: SessionTracker
    _asked: AttemptRequest
    _session: SessionState  # as it was sent
    _lessons: Lessons
    grant: Grant | None = None

    @property
    def abandoned(self) -> bool:
        return self.attempt.abandoned

    def fail(self, error: Exception) -> None:
        self.attempt.fail(error)

    def send(self, grant: Grant, /) -> None:
        tracker, asked, self.grant = self._tracker, self._asked, grant
        outcome = grant.refusal or Attempt(tracker.runtime, asked, grant, self._lessons)
        if asked.side_call is None:
            attempt = outcome if isinstance(outcome, Attempt) else None
            tracker.note(asked.prompt, grant.decision, attempt)
        if grant.session is not self._session:
            if tracker.state is self._session and grant.session.expires_at != 0:
                tracker.state = grant.session  # even an older one, as after a restore
            tracker.update(grant.session)
        self.attempt.send(outcome)


def _retry_after(last: Attempt) -> Retry | None:
    if last._phase is not Phase.ENDED:
        if last._phase is Phase.OFFERED:
            last.abandon()
        raise RuntimeError("make the call inside the `with attempt` block")
    return last._next


async def _logged(runtime: Runtime, outcome: _Outcome) -> Attempt | Refusal:
    """The attempt, once the conversation's log has its decision."""
    try:
        attempt = await outcome.attempt.get(_give_back)
    except GovernorError as error:
        return conversation_log.failure(error)
    assert outcome.grant is not None
    try:
        await conversation_log.commit(runtime.system, outcome.grant.decision)
    except BaseException as error:
        _give_back(attempt)
        if not isinstance(error, GovernorError):
            raise
        return attempt if isinstance(attempt, Refusal) else conversation_log.failure(error)
    return attempt


def _give_back(attempt: Attempt | Refusal) -> None:
    """For a caller that will not make the call after all."""
    if isinstance(attempt, Attempt):
        attempt.abandon()


def _forgotten(attempt: Attempt) -> None:
    if attempt._phase is Phase.OFFERED:
        why = "an attempt was never entered; if its call was made, it was not billed"
        attempt._runtime.warn_once(why)
        attempt.abandon()
