"""Task budgets: one piece of agent work, with a token limit and a wall-clock limit."""

from typing import NamedTuple

from attrs import frozen

TaskKey = tuple[str, str]
"""The session at the head of the family, and the scope."""


class TaskSpend(NamedTuple):
    tokens: int = 0
    started_at: int | None = None


@frozen
class TaskLimits:
    """0 is no limit."""

    scope: str
    max_tokens: int
    max_ms: int

    def is_exhausted(self, spend: TaskSpend, now: int) -> bool:
        elapsed = 0 if spend.started_at is None else now - spend.started_at
        return 0 < self.max_tokens <= spend.tokens or 0 < self.max_ms <= elapsed
