"""What the writer is asked to commit, besides decisions and charges."""

from collections.abc import Callable

from attrs import frozen

from .config.policy import Policy
from .decision import Decision
from .errors import Refusal
from .host import Identity
from .messages import Proposal, Question, Reservation, Settle, Wake
from .quota.tasks import TaskChoice, TaskKey
from .records import Act, OpenedSession, SessionState
from .values import Classification


@frozen
class Bind(Question[OpenedSession]):
    """Store a new session, or resume one. With no `identity`, a stored binding stands."""

    session_id: str
    identity: Identity | None
    default_user: str | None = None
    parent: str | None = None
    fork: bool = False
    act: Act | None = None  # set when an administrator binds


@frozen
class Revoke(Question[int]):
    """End the binding of the act's target: a session and its descendants, or a user's sessions."""

    act: Act
    of_user: bool


@frozen
class Select(Question[SessionState]):
    session_id: str
    resolve: Callable[[Policy], str | Refusal | None]  # to a route, or None for Auto
    expected_revision: int | None


@frozen
class SetTask(Question[SessionState]):
    session_id: str
    choice: TaskChoice


@frozen
class ResetTask(Question[None]):
    key: TaskKey
    generation: str


@frozen(weakref_slot=False)
class Confirm(Question[None]):
    """The conversation's log has this pending decision."""

    decision: Decision


@frozen
class Remember(Question[None]):
    key: str
    classification: Classification
    expires_at: int


@frozen
class RotateKey(Question[Policy]):
    act: Act


@frozen
class ChangePolicy(Question[Policy]):
    """`edit` is a pure function, applied to the newest policy inside the transaction."""

    edit: Callable[[Policy], Policy]
    expected_revision: int | None
    act: Act
    imported: str | None = None  # the fingerprint of the config that this imports


@frozen
class TopUp(Question[None]):
    act: Act
    reason: str | None
    owner: tuple[str, str]
    span: str
    nanos: int


@frozen
class Refund(Question[int]):
    act: Act
    reason: str | None
    request_id: str


@frozen
class Note(Question[bool]):
    """Audit a read, and fold rows into the daily totals. The answer: more are left to fold."""

    act: Act | None


@frozen
class Forget(Question[None]):
    act: Act


@frozen
class Prune(Question[dict[str, int]]):
    """Delete one batch of what retention no longer keeps."""


@frozen
class Flush(Question[None]):
    """Store the kept rows, reclaim dead processes' holds, and test that a write succeeds."""


Command = (
    Bind
    | Revoke
    | Select
    | SetTask
    | ResetTask
    | Confirm
    | Remember
    | RotateKey
    | ChangePolicy
    | TopUp
    | Refund
    | Note
    | Forget
    | Prune
    | Flush
)

ToWriter = Reservation | Proposal | Settle | Wake | Command  # a bare proposal is a refusal
