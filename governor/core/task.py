"""A handle on a task budget."""

import math

from attrs import frozen
from uuid_utils import uuid7

from ..protocol.commands import ResetTask, SetTask
from ..protocol.quota.tasks import TaskChoice
from ..protocol.values import ID_RULE, check_count, is_id
from ..storage.tables import tasks
from .cursor import Cursor

_MAX_SECONDS = 10**9


@frozen
class TaskStatus:
    tokens: int
    seconds: float
    exhausted: bool


class Task:
    """Get one from `Session.task`."""

    def __init__(
        self, cursor: Cursor, scope: str, max_tokens: int | None, max_seconds: float | None
    ) -> None:
        if not is_id(scope):
            raise ValueError(f"a task's scope is {ID_RULE}")
        check_count("max_tokens", 0 if max_tokens is None else max_tokens)
        if not 0 <= (max_seconds or 0) <= _MAX_SECONDS:
            raise ValueError(f"max_seconds must be from 0 to {_MAX_SECONDS}")
        self.scope = scope
        self._cursor = cursor
        self._key = cursor.state.family, scope
        max_ms = None if max_seconds is None else math.ceil(max_seconds * 1000)
        self._choice = choice = TaskChoice(scope, max_tokens, max_ms)
        session_id = cursor.state.id
        cursor.post(lambda reply: SetTask(reply, session_id, choice))

    def reset(self) -> None:
        """Start the counter and the clock afresh. Requests that began earlier no longer count."""
        key, generation = self._key, str(uuid7())
        self._cursor.post(lambda reply: ResetTask(reply, key, generation))

    async def status(self) -> TaskStatus:
        await self._cursor.catch_up()
        runtime = self._cursor.runtime
        spend = await runtime.read(lambda db: tasks.spends(db, [self._key])[self._key], brief=True)
        now = runtime.system.clock.now()
        seconds = 0 if spend.started_at is None else (now - spend.started_at) / 1000
        limits = self._choice.over(self._cursor.state.task)
        return TaskStatus(spend.tokens, seconds, limits.is_exhausted(spend, now))
