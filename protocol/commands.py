"""What a commit can be asked to do, besides storing decisions and charges.

Each is plain data, since it crosses to the ledger worker. `Command[T]` is answered with a `T`.
"""

from collections.abc import Sequence
from typing import ClassVar, Generic, TypeVar

from attrs import frozen

from .config.edits import Change
from .quota.accounts import BudgetKind
from .quota.periods import Span
from .quota.tasks import TaskChoice, TaskKey
from .records import AttemptKey
from .sessions import OpenedSession, Opening, SessionState
from .values import Classification

T_co = TypeVar("T_co", covariant=True)


@frozen
class AuditEntry:
    actor: str
    action: str
    target: str


class Command(Generic[T_co]):
    __slots__ = ()

    is_idempotent: ClassVar[bool] = False
    """If not, its answer is stored with it, so that sending it again does not repeat it."""
    is_exclusive: ClassVar[bool] = True
    """Whether it must bind every commit after it, as an administrator's change does."""


class Routine(Command[T_co]):
    """A part of serving calls, which may run twice and beside other hosts' commits."""

    __slots__ = ()
    is_idempotent = True
    is_exclusive = False


@frozen
class Bind(Routine[OpenedSession]):
    """Store a new session, or resume one."""

    opening: Opening


@frozen
class AdminBind(Command[None]):
    audit: AuditEntry
    opening: Opening


@frozen
class Select(Command[SessionState]):
    session_id: str
    route: str | None  # None selects Auto
    expected_revision: int | None

    is_exclusive = False


@frozen
class SetTask(Routine[SessionState]):
    session_id: str
    choice: TaskChoice


@frozen
class ResetTask(Routine[None]):
    key: TaskKey
    generation: str


@frozen(weakref_slot=False)
class Confirm(Routine[None]):
    """The conversation's log has this pending decision."""

    key: AttemptKey


@frozen
class CacheClassification(Routine[None]):
    key: str
    classification: Classification
    expires_at: int


@frozen
class Flush(Routine[None]):
    """Test that a write succeeds, and settle whatever was left unsettled."""


@frozen
class AuditRead(Command[bool]):
    """Audit a read, and fold new rows into the daily totals. Answers whether more are left."""

    audit: AuditEntry | None
    needs_totals: bool  # then it waits for any other host that is folding them

    is_exclusive = False


@frozen
class Revoke(Command[int]):
    """End the binding of the entry's target: a session and its descendants, or a user's."""

    audit: AuditEntry
    of_user: bool


@frozen
class ChangePolicy(Command[int | None]):
    """Answers with the new revision, or with None if the policy is no longer at `stamp`."""

    audit: AuditEntry
    stamp: int
    changes: Sequence[Change]
    fingerprint: str | None = None  # of the config that this imports


@frozen
class RotateKey(Command[int]):
    audit: AuditEntry


@frozen(kw_only=True)
class TopUp(Command[None]):
    audit: AuditEntry
    reason: str | None
    kind: BudgetKind
    name: str
    span: Span
    nanos: int


@frozen
class Refund(Command[int]):
    audit: AuditEntry
    reason: str | None
    request_id: str


@frozen
class Forget(Command[None]):
    audit: AuditEntry


@frozen
class Prune(Command[dict[str, int]]):
    """Delete one batch of what retention no longer keeps."""
