"""What the ledger stores besides decisions, and what it answers."""

from typing import Literal

from attrs import frozen

from .credits import Account
from .decision import Decision
from .values import Usage

AttemptState = Literal[
    "not_dispatched", "dispatch_started", "completed", "failed", "cancelled", "indeterminate"
]


@frozen
class SessionState:
    """A session's stored binding and selection. `revision` counts every change to either."""

    id: str
    user_id: str
    revision: int
    selection_mode: Literal["auto", "manual"]
    manual_route: str | None
    selection_revision: int


@frozen
class OpenedSession:
    state: SessionState
    last_decision: Decision | None


@frozen(weakref_slot=False)
class Hold:
    """An estimate that an attempt in flight keeps against its user's limit."""

    account: Account
    nanos: int
    limit: int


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


@frozen(weakref_slot=False)
class Charge:
    request_id: str
    fallback_index: int
    hold: Hold
    bill: Bill


@frozen
class Failure:
    """A failed attempt, with nothing of the provider's own words."""

    retryable: bool
    status: int | None = None
    code: str | None = None
    retry_after: float | None = None  # seconds; NaN if the provider named a wait but no valid one
    out_of_funds: bool = False
    own_deadline: bool = False  # the caller's time-out, which says nothing about the route

    def __str__(self) -> str:
        return f"status {self.status or 'none'}, code {self.code or 'none'}"
