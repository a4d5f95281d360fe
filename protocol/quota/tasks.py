"""Task budgets: one piece of agent work, with a token limit and a wall-clock limit."""

from typing import NamedTuple

from attrs import frozen


class TaskKey(NamedTuple):
    family: str  # the session that the task's sessions descend from
    scope: str


class TaskSpend(NamedTuple):
    tokens: int = 0
    started_at: int | None = None


@frozen
class TaskLimits:
    """A limit of 0 is no limit."""

    scope: str
    max_tokens: int = 0
    max_ms: int = 0

    def is_exhausted(self, spend: TaskSpend, now: int) -> bool:
        elapsed = 0 if spend.started_at is None else now - spend.started_at
        return 0 < self.max_tokens <= spend.tokens or 0 < self.max_ms <= elapsed


@frozen
class TaskChoice:
    """What a caller asked for. A limit that is None stays as it is, within the same scope."""

    scope: str
    max_tokens: int | None
    max_ms: int | None

    def over(self, earlier: TaskLimits | None) -> TaskLimits:
        if earlier is None or earlier.scope != self.scope:
            earlier = TaskLimits(self.scope)
        return TaskLimits(
            self.scope,
            earlier.max_tokens if self.max_tokens is None else self.max_tokens,
            earlier.max_ms if self.max_ms is None else self.max_ms,
        )


@frozen
class TaskStep:
    """One attempt's part in a task."""

    key: TaskKey
    request_id: str  # that it counts under: for a side call, its parent's
    began: int = 0  # the task's clock starts here, unless it is running already
    must_fit: TaskLimits | None = None  # None if the attempt goes out even on an exhausted task
