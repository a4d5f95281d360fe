"""How an attempt ended, and what it is charged."""

from enum import Enum, auto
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
    adaptations: tuple[str, ...] = ()  # how the request was changed to fit its route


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


class Cause(Enum):
    """Whose trouble a failure is."""

    TRANSIENT = auto()  # the moment's: the same call may work if it is made again
    ROUTE = auto()  # the route's, as with a retired model
    OUT_OF_FUNDS = auto()  # the account's, and so of all its provider's routes
    UNSUITED = auto()  # this model will not take this request, though another may
    OVERFLOW = auto()  # the context is too long for this model
    REQUEST = auto()  # the caller's to handle, as is anything unknown


@frozen(kw_only=True)
class Failure:
    """A failed attempt, with nothing of the provider's own words."""

    cause: Cause
    status: int | None = None
    code: str | None = None
    retry_after: float | None = None  # the seconds that the provider asked for
    unreadable_wait: bool = False  # it asked for a wait, but not for a valid one
    own_deadline: bool = False  # the caller's time-out, which says nothing about the route
    sent: bool = True  # or else it was still waiting for a connection

    @property
    def is_providers(self) -> bool:
        """Then another route may serve the request."""
        return self.cause in (Cause.TRANSIENT, Cause.ROUTE, Cause.OUT_OF_FUNDS)

    def __str__(self) -> str:
        return f"status {self.status or 'none'}, code {self.code or 'none'}"
