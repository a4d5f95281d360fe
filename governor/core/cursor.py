"""Where a session stands. A cursor lives only as long as the host keeps the session."""

from collections.abc import Callable
from typing import Any

from ..actors.runtime.replies import Future
from ..protocol.commands import Command
from ..protocol.decision import Decision
from ..protocol.messages import Reply
from ..protocol.records import OpenedSession, SessionState
from ..protocol.values import Prompt
from .attempt import Attempt
from .runtime import Runtime

Make = Callable[[Reply[Any]], Command]

_RECENT_TURNS = 32


class Cursor:
    __slots__ = (
        "__weakref__",
        "final",
        "last",
        "posted",
        "resumed",
        "runtime",
        "state",
        "step",
        "turn",
        "turns",
    )

    def __init__(self, runtime: Runtime, opened: OpenedSession) -> None:
        self.runtime = runtime
        self.state = opened.state
        self.last: Decision | None = None
        self.turn = self.step = 0
        self.turns: dict[int, tuple[Decision, Attempt | bool]] | None = None
        """`last` and `final` of recent turns, by `turn_key`, since a tool may call a model too."""
        self.resumed = False
        self.final: Attempt | bool = False
        """The latest attempt, if it was a task's last answer. True: one from before a restart."""
        self.posted: tuple[tuple[Make, Future[Any]], ...] = ()
        self.resume(opened)

    def resume(self, opened: OpenedSession) -> None:
        self.update(opened.state)
        last = opened.last_decision
        if last is not None and (last.turn, last.step) > (self.turn, self.step):
            self.last, self.turn, self.step, self.resumed = last, last.turn, last.step, True
            self.final = bool(last.finalize)

    def update(self, state: SessionState) -> None:
        if state.revision > self.state.revision:
            self.state = state

    def _turn_of(self, prompt: Prompt) -> tuple[Decision, Attempt | bool] | None:
        if self.turns is None or prompt.turn_key is None or not prompt.tool_result:
            return None
        return self.turns.get(prompt.turn_key)

    def before(self, prompt: Prompt) -> tuple[Decision | None, Attempt | bool]:
        """`last` and `final`, of this prompt's own turn if that is known."""
        return self._turn_of(prompt) or (self.last, self.final)

    def note(self, prompt: Prompt, decision: Decision, attempt: Attempt | None) -> None:
        self.final = self.before(prompt)[1] if attempt is None else attempt.finalize and attempt
        self.last, self.resumed = decision, False
        if prompt.turn_key is not None:
            turns = self.turns = self.turns or {}
            turns.pop(prompt.turn_key, None)
            turns[prompt.turn_key] = decision, self.final
            if len(turns) > _RECENT_TURNS:
                del turns[next(iter(turns))]

    def advance(self, prompt: Prompt) -> tuple[int, int]:
        last, _ = self._turn_of(prompt) or (None, False)
        if last is not None and last.turn != self.turn:
            return last.turn, last.step + 1
        if prompt.tool_result and self.turn:
            self.step += 1
        else:
            self.turn, self.step = self.turn + 1, 1
        return self.turn, self.step

    def post(self, make: Make) -> None:
        """Start storing a change for a caller that does not wait. The next request does."""
        self.posted += ((make, self.runtime.post(make)),)

    async def catch_up(self) -> None:
        while self.posted:
            first = self.posted[0]
            await first[1].wait()
            if not self.posted or self.posted[0] is not first:
                continue  # another request saw to it
            if first[1].error is not None:
                refusal = first[1].error
                self.posted = tuple((make, self.runtime.post(make)) for make, _ in self.posted)
                raise refusal
            self.posted = self.posted[1:]
            if isinstance(state := first[1].value, SessionState):
                self.update(state)
