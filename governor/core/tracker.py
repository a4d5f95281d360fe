"""Where a session stands in its conversation. This lives as long as the host's handle does."""

from typing import Any, NamedTuple, Protocol

from attrs import frozen

from ..actors.runtime.replies import Future
from ..protocol.commands import Command
from ..protocol.decision import Decision
from ..protocol.sessions import OpenedSession, SessionState
from ..protocol.values import Prompt
from .runtime import Runtime

_RECENT_TURNS = 32


class LastAnswer(Protocol):
    """The attempt that was to wind up an exhausted task."""

    @property
    def fruitless(self) -> bool: ...


@frozen
class _StoredLastAnswer:
    """One from before the session was resumed, whose ending is not known."""

    fruitless: bool = False


class Turn(NamedTuple):
    """A turn as its latest step left it."""

    decision: Decision | None = None
    last_answer: LastAnswer | None = None

    @property
    def had_last_answer(self) -> bool:
        return self.last_answer is not None and not self.last_answer.fruitless


class Position(NamedTuple):
    turn: int = 0
    step: int = 0


class _Posted(NamedTuple):
    command: Command[Any]
    reply: Future[Any]


class SessionTracker:
    """All handles on one session share this."""

    def __init__(self, runtime: Runtime, opened: OpenedSession) -> None:
        self.runtime = runtime
        self.state = opened.state
        self.position, self.latest = Position(), Turn()
        self.resumed = False
        self.posted: tuple[_Posted, ...] = ()
        # By `Prompt.turn_key`, since a tool may call a model in the middle of a turn.
        self._turns: dict[int, Turn] = {}
        self.resume(opened)

    def resume(self, opened: OpenedSession) -> None:
        self.update(opened.state)
        last = opened.last_decision
        if last is not None and (position := Position(last.turn, last.step)) > self.position:
            self.position, self.resumed = position, True
            self.latest = Turn(last, _StoredLastAnswer() if last.finalize else None)

    def update(self, state: SessionState) -> None:
        if state.revision > self.state.revision:
            self.state = state

    def turn_of(self, prompt: Prompt) -> Turn:
        """The turn that a tool's result belongs to, if that is known, and otherwise the latest."""
        if prompt.tool_result and prompt.turn_key in self._turns:
            return self._turns[prompt.turn_key]
        return self.latest

    def advance(self, prompt: Prompt) -> Position:
        """The position of a new request."""
        last, (turn, step) = self.turn_of(prompt).decision, self.position
        if prompt.tool_result and prompt.turn_key in self._turns and last and last.turn != turn:
            return Position(last.turn, last.step + 1)
        is_same_turn = prompt.tool_result and turn
        self.position = Position(turn, step + 1) if is_same_turn else Position(turn + 1, 1)
        return self.position

    def note(self, prompt: Prompt, decision: Decision, attempt: LastAnswer | None) -> None:
        """`attempt` is None for a refusal."""
        last_answer = attempt if decision.finalize else None
        if attempt is None:
            last_answer = self.turn_of(prompt).last_answer
        self.latest, self.resumed = Turn(decision, last_answer), False
        if prompt.turn_key is not None:
            self._turns.pop(prompt.turn_key, None)
            self._turns[prompt.turn_key] = self.latest
            if len(self._turns) > _RECENT_TURNS:
                del self._turns[next(iter(self._turns))]

    def post(self, command: Command[Any]) -> None:
        """Start storing a change for a caller that does not wait. The next request does."""
        self.posted += (_Posted(command, self.runtime.system.post(command)),)

    async def catch_up(self) -> None:
        """Wait for the posted changes. If one failed, post them again and raise its error."""
        while self.posted:
            self.runtime.system.check_open()
            first = self.posted[0]
            await first.reply.wait()
            if not self.posted or self.posted[0] is not first:
                continue  # another request saw to it
            if (error := first.reply.error) is not None:
                post = self.runtime.system.post
                self.posted = tuple(_Posted(command, post(command)) for command, _ in self.posted)
                raise error
            self.posted = self.posted[1:]
            if isinstance(state := first.reply.value, SessionState):
                self.update(state)
