"""What the ledger stores besides decisions, and what it answers."""

from typing import Literal

from attrs import astuple, evolve, frozen

from .decision import Decision
from .errors import Code, Refusal
from .quota.limits import Hold
from .quota.tasks import TaskKey, TaskLimits
from .values import Usage

AttemptState = Literal[
    "not_dispatched", "dispatch_started", "completed", "failed", "cancelled", "indeterminate"
]


@frozen
class SessionState:
    """A session's stored binding, selection and task. `revision` counts every change."""

    id: str
    user_id: str
    revision: int
    selection_mode: Literal["auto", "manual"]
    manual_route: str | None
    selection_revision: int
    family: str  # the session that heads this one and its other children
    expires_at: int | None = None
    revoked: int = 0
    task_scope: str | None = None
    task_max_tokens: int = 0
    task_max_ms: int = 0
    claimed_groups: str = ""  # between tabs

    def lapse(self, now: int) -> Refusal | None:
        if self.revoked:
            return Refusal(Code.IDENTITY_REQUIRED, "this session was revoked; open a new one")
        if self.expires_at is not None and now >= self.expires_at:
            why = "this session's identity has expired; open it again with fresh credentials"
            return Refusal(Code.IDENTITY_REQUIRED, why)
        return None

    @property
    def task_key(self) -> TaskKey | None:
        return None if self.task_scope is None else (self.family, self.task_scope)

    @property
    def task(self) -> TaskLimits | None:
        if self.task_scope is None:
            return None
        return TaskLimits(self.task_scope, self.task_max_tokens, self.task_max_ms)

    def on_task(self, limits: TaskLimits | None) -> "SessionState":
        scope, tokens, ms = astuple(limits) if limits else (None, 0, 0)
        return evolve(self, task_scope=scope, task_max_tokens=tokens, task_max_ms=ms)


@frozen
class Act:
    """What an audit entry says."""

    actor: str
    action: str
    target: str


@frozen
class OpenedSession:
    state: SessionState
    last_decision: Decision | None


@frozen(weakref_slot=False)
class Bill:
    """What an attempt is charged, and how it ended."""

    state: AttemptState
    usage: Usage
    credit_nanos: int = 0
    usage_missing: bool = False
    reached_provider: bool = False
    finish_kind: str | None = None
    error_code: str | None = None
    http_status: int | None = None
    latency_ms: int | None = None
    first_output_ms: int | None = None
    baseline_nanos: int = 0  # what Quality First's choice would have cost


@frozen(weakref_slot=False)
class Charge:
    request_id: str
    fallback_index: int
    hold: Hold
    bill: Bill
    ties: tuple[str, ...] = ()
    decision: Decision | None = None  # for subscribers


@frozen
class Failure:
    """A failed attempt, with nothing of the provider's own words."""

    retryable: bool
    status: int | None = None
    code: str | None = None
    retry_after: float | None = None  # seconds; NaN if the provider named a wait but no valid one
    out_of_funds: bool = False
    own_deadline: bool = False  # the caller's time-out, which says nothing about the route
    sent: bool = True  # or else it was still waiting for a connection

    def __str__(self) -> str:
        return f"status {self.status or 'none'}, code {self.code or 'none'}"
