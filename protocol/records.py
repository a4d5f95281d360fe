"""How an attempt ended, and what it is charged."""

from typing import Literal, NamedTuple

from attrs import frozen

from .values import Usage

AttemptState = Literal[
    "not_dispatched", "dispatch_started", "completed", "failed", "cancelled", "indeterminate"
]


class AttemptKey(NamedTuple):
    request_id: str
    fallback_index: int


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


NOT_DISPATCHED = Bill("not_dispatched", Usage())


@frozen(weakref_slot=False)
class Charge:
    """A bill on its way to the ledger."""

    request_id: str
    fallback_index: int
    bill: Bill
    affinity_keys: tuple[str, ...] = ()  # hashes of what only its provider can read back

    @property
    def key(self) -> AttemptKey:
        return AttemptKey(self.request_id, self.fallback_index)


@frozen(kw_only=True)
class Failure:
    """A failed attempt, with nothing of the provider's own words."""

    retryable: bool
    status: int | None = None
    code: str | None = None
    retry_after: float | None = None  # the seconds that the provider asked for
    unreadable_wait: bool = False  # it asked for a wait, but not for a valid one
    out_of_funds: bool = False
    own_deadline: bool = False  # the caller's time-out, which says nothing about the route
    sent: bool = True  # or else it was still waiting for a connection

    def __str__(self) -> str:
        return f"status {self.status or 'none'}, code {self.code or 'none'}"
