"""A handle on a task budget."""

import math

from attrs import frozen
from uuid_utils import uuid7

from ..protocol.commands import ResetTask, SetTask
from ..protocol.quota.tasks import TaskChoice, TaskKey
from ..protocol.values import ID_RULE, check_count, is_id
from ..storage.tables import tasks
from .tracker import SessionTracker

_MAX_SECONDS = 10**9


@frozen
class TaskStatus:
    """What a task has used so far."""

    tokens: int
    seconds: float
    exhausted: bool


class Task:
    """Get one from `Session.task`."""

    def __init__(
        self, tracker: SessionTracker, scope: str, max_tokens: int | None, max_seconds: float | None
    ) -> None:
        if not is_id(scope):
            raise ValueError(f"a task's scope is {ID_RULE}")
        check_count("max_tokens", 0 if max_tokens is None else max_tokens)
        if not 0 <= (max_seconds or 0) <= _MAX_SECONDS:
            raise ValueError(f"max_seconds must be from 0 to {_MAX_SECONDS}")
        self.scope = scope
        self._tracker = tracker
        self._key = TaskKey(tracker.state.family, scope)
        max_ms = None if max_seconds is None else math.ceil(max_seconds * 1000)
        self._choice = TaskChoice(scope, max_tokens, max_ms)
        tracker.post(SetTask(tracker.state.id, self._choice))

    def reset(self) -> None:
        """Start the counter and the clock afresh. Requests that began earlier no longer count."""
        self._tracker.post(ResetTask(self._key, str(uuid7())))

    async def status(self) -> TaskStatus:
        """What the task has used, over all of its sessions."""
        await self._tracker.catch_up()
        system = self._tracker.runtime.system
        spend = (await system.reader.read(tasks.spends, [self._key]))[self._key]
        now = system.clock.now()
        seconds = 0 if spend.started_at is None else (now - spend.started_at) / 1000
        limits = self._choice.over(self._tracker.state.task)
        return TaskStatus(spend.tokens, seconds, limits.is_exhausted(spend, now))
