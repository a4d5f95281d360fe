"""Task budgets: one piece of agent work, with a token limit and a wall-clock limit."""

from typing import NamedTuple

from attrs import frozen

TaskKey = tuple[str, str]
"""The session at the head of the family, and the scope."""


class TaskSpend(NamedTuple):
    tokens: int = 0
    started_at: int | None = None


@frozen
class TaskChoice:
    """A limit that is None stays as it is, if the session is on this scope already."""

    scope: str
    max_tokens: int | None
    max_ms: int | None

    def over(self, earlier: "TaskLimits | None") -> "TaskLimits":
        if earlier is None or earlier.scope != self.scope:
            earlier = TaskLimits(self.scope, 0, 0)
        return TaskLimits(
            self.scope,
            earlier.max_tokens if self.max_tokens is None else self.max_tokens,
            earlier.max_ms if self.max_ms is None else self.max_ms,
        )


@frozen
class TaskLimits:
    """0 is no limit."""

    scope: str
    max_tokens: int
    max_ms: int

    def is_exhausted(self, spend: TaskSpend, now: int) -> bool:
        elapsed = 0 if spend.started_at is None else now - spend.started_at
        return 0 < self.max_tokens <= spend.tokens or 0 < self.max_ms <= elapsed
