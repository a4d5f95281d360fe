"""Whose a session is, and how it chooses a model. The commit applies these rules."""

from typing import Literal

from attrs import evolve, field, frozen

from .decision import Decision
from .errors import Code, GovernorError, Refusal
from .host import Identity
from .quota.tasks import TaskLimits
from .values import ID_RULE, is_blank, is_id

SelectionMode = Literal["auto", "manual"]

UNBOUND = Refusal(
    Code.IDENTITY_REQUIRED, "this session is bound to no user; open it with user= or with headers="
)


def check_id(kind: Literal["session", "user"], value: object) -> None:
    if not is_id(value):
        code = Code.IDENTITY_REQUIRED if is_blank(value) else Code.IDENTITY_INVALID
        raise GovernorError(code, f"a {kind} id is {ID_RULE}")


@frozen(kw_only=True)
class SessionState:
    """A session's stored binding, selection and task."""

    id: str
    user_id: str
    revision: int  # counts every change
    family: str  # the session that heads this one and its other children
    selection_mode: SelectionMode
    manual_route: str | None = None
    selection_revision: int = 1
    expires_at: int | None = None
    revoked: bool = False
    task: TaskLimits | None = None
    claimed_groups: tuple[str, ...] = ()

    def lapse(self, now: int) -> Refusal | None:
        """Why the binding no longer holds, if it does not."""
        if self.revoked:
            return Refusal(Code.IDENTITY_REQUIRED, "this session was revoked; open a new one")
        if self.expires_at is not None and now >= self.expires_at:
            why = "this session's identity has expired; open it again with fresh credentials"
            return Refusal(Code.IDENTITY_REQUIRED, why)
        return None


@frozen
class OpenedSession:
    state: SessionState
    last_decision: Decision | None


@frozen(kw_only=True)
class Claims:
    """What is stored of an `Identity`."""

    user_id: str
    display_name: str | None = field(repr=False)
    email: str | None = field(repr=False)
    expires_at: int | None
    groups: tuple[str, ...] | None  # None leaves a session's groups as they are

    @classmethod
    def of(cls, identity: Identity) -> "Claims":
        expiry, groups = identity.expires_at, identity.groups
        return cls(
            user_id=identity.user_id,
            display_name=identity.display_name if is_id(identity.display_name) else None,
            email=identity.email if is_id(identity.email) else None,
            expires_at=None if expiry is None else int(expiry.timestamp() * 1000),
            groups=None if groups is None else tuple(sorted(set(groups))),
        )


@frozen(kw_only=True)
class Opening:
    """A request to open a new session, or to resume one."""

    session_id: str
    claims: Claims | None  # with none, a stored binding or the parent's stands
    default_user: str | None = None  # for a new session that nothing else binds
    parent: str | None = None
    fork: bool = False
    by_administrator: bool = False


def valid(state: SessionState | None, now: int) -> SessionState:
    if state is None:
        raise UNBOUND.error()
    if lapse := state.lapse(now):
        raise lapse.error()
    return state


def opened(
    opening: Opening,
    *,
    stored: SessionState | None,
    parent: SessionState | None,
    default_mode: SelectionMode,
    now: int,
) -> SessionState:
    """The session's state once it is opened. Raises if the caller may not have it."""
    claims = opening.claims
    if opening.parent is not None:
        valid(parent, now)
    if len({known.user_id for known in (claims, stored, parent) if known is not None}) > 1:
        raise GovernorError(Code.IDENTITY_INVALID, "this session belongs to another user")
    state = stored or _new(opening, parent, default_mode, now)
    if claims is not None:
        # Credentials renew a binding. Only an administrator takes back a revocation.
        state = evolve(
            state,
            expires_at=claims.expires_at,
            claimed_groups=state.claimed_groups if claims.groups is None else claims.groups,
            revoked=state.revoked and not opening.by_administrator,
        )
    if parent is not None and not opening.fork and parent.family == state.family:
        state = evolve(state, task=parent.task or state.task)
    return valid(state, now)


def _new(
    opening: Opening, parent: SessionState | None, mode: SelectionMode, now: int
) -> SessionState:
    """Its revision starts at the time, and so above any that a deleted namesake had."""
    name = opening.session_id
    if parent is not None:
        child = evolve(parent, id=name, revision=now, selection_revision=1)
        return evolve(child, family=name, task=None) if opening.fork else child
    user = opening.claims.user_id if opening.claims else opening.default_user
    if user is None:
        raise UNBOUND.error()
    return SessionState(id=name, user_id=user, revision=now, family=name, selection_mode=mode)


def selected(state: SessionState, route: str | None) -> SessionState:
    """The state once `route` is selected. None selects Auto."""
    if route is None:
        chosen = evolve(state, selection_mode="auto")
    else:
        chosen = evolve(state, selection_mode="manual", manual_route=route)
    if chosen == state:
        return state
    return evolve(chosen, selection_revision=state.selection_revision + 1)


def check_selection_revision(state: SessionState, expected: int | None) -> None:
    if expected not in (None, state.selection_revision):
        raise GovernorError(
            Code.SELECTION_REVISION_CONFLICT,
            f"the selection is at revision {state.selection_revision}, not {expected}",
        )
