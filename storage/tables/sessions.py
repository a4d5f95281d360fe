"""Sessions in the ledger: whose they are, how they choose a model, and which task they are on."""

from collections.abc import Iterable

from attrs import astuple, evolve, fields

from ...protocol.commands import Bind, Forget, Revoke, Select, SetTask
from ...protocol.config.policy import Policy
from ...protocol.errors import Code, GovernorError, Refusal
from ...protocol.host import Identity
from ...protocol.records import OpenedSession, SessionState
from ...protocol.values import is_id
from ..backends.sql import Bulk, Db
from ..reports import queries
from . import audit

_NAMES = [column.name for column in fields(SessionState)]
_COLUMNS = ", ".join(_NAMES)
_MARKS = ", ".join("?" * len(_NAMES))
_CHANGED = Bulk(
    "known_id, known_revision",
    f"SELECT known_id, {_COLUMNS} FROM batch LEFT JOIN sessions ON id = known_id"
    " WHERE revision IS NULL OR revision != known_revision",
)
_WITH_DESCENDANTS = (
    "id IN (WITH RECURSIVE line(member) AS (SELECT id FROM sessions WHERE id = ?"
    " UNION SELECT id FROM line JOIN sessions ON parent_id = member) SELECT member FROM line)"
)
_UNBOUND = Refusal(
    Code.IDENTITY_REQUIRED, "this session is bound to no user; open it with user= or with headers="
)


def changed(db: Db, known: Iterable[SessionState]) -> dict[str, SessionState | None]:
    """The stored state of those sessions that are no longer as `known` has them."""
    rows = db.bulk(_CHANGED, list({(state.id, state.revision) for state in known}))
    return {name: None if row[0] is None else SessionState(*row) for name, *row in rows}


def current(known: SessionState, stored: SessionState | None) -> SessionState:
    """Retention may have deleted the session, and someone else may have its id by now."""
    if stored is None or stored.user_id != known.user_id:
        return evolve(known, expires_at=0)
    return stored


def _load(db: Db, session_id: str) -> SessionState | None:
    rows = db.run(f"SELECT {_COLUMNS} FROM sessions WHERE id = ?", session_id)
    return SessionState(*rows[0]) if rows else None


def _valid(state: SessionState | None, now: int) -> SessionState:
    if state is None:
        raise _UNBOUND.error()
    if lapse := state.lapse(now):
        raise lapse.error()
    return state


def _update(db: Db, old: SessionState, new: SessionState) -> SessionState:
    if new == old:
        return old
    new = evolve(new, revision=old.revision + 1)
    db.run(f"UPDATE sessions SET ({_COLUMNS}) = ({_MARKS}) WHERE id = ?", *astuple(new), new.id)
    return new


def bind(db: Db, policy: Policy, message: Bind, now: int) -> OpenedSession:
    identity = message.identity
    state = _load(db, message.session_id)
    parent = None if message.parent is None else _valid(_load(db, message.parent), now)
    owners = {known.user_id for known in (identity, state, parent) if known is not None}
    if len(owners) > 1:
        raise GovernorError(Code.IDENTITY_INVALID, "this session belongs to another user")

    is_new = state is None
    if state is None:
        state = _valid(_new(policy, message, parent, now), now)
        db.run(
            f"INSERT INTO sessions ({_COLUMNS}, parent_id, used_at) VALUES ({_MARKS}, ?, ?)",
            *(*astuple(state), message.parent, now),
        )
    else:
        state = _resume(db, state, message, parent, now)
    if identity is not None:
        _describe(db, identity)
    if message.act is not None:
        audit.record(db, message.act, policy, now, {"user_id": state.user_id})
    return OpenedSession(state, None if is_new else queries.last_decision(db, state.id))


def _renewed(state: SessionState, identity: Identity) -> SessionState:
    expiry, groups = identity.expires_at, identity.groups
    return evolve(
        state,
        expires_at=None if expiry is None else int(expiry.timestamp() * 1000),
        claimed_groups=state.claimed_groups if groups is None else "\t".join(sorted(set(groups))),
    )


def _new(
    policy: Policy, message: Bind, parent: SessionState | None, now: int
) -> SessionState | None:
    """Its revision starts at the time, and so above any that a deleted namesake had."""
    name, identity = message.session_id, message.identity
    if parent is not None:
        state = evolve(parent, id=name, revision=now, selection_revision=1)
        if message.fork:
            state = evolve(state, family=name).on_task(None)
    elif user_id := identity.user_id if identity else message.default_user:
        manual = policy.rules.routing.default == "manual"
        state = SessionState(name, user_id, now, "manual" if manual else "auto", None, 1, name)
    else:
        return None
    return state if identity is None else _renewed(state, identity)


def _resume(
    db: Db, stored: SessionState, message: Bind, parent: SessionState | None, now: int
) -> SessionState:
    state = stored
    if message.identity is not None:
        # Credentials renew a binding. Only an administrator takes back a revocation.
        revoked = 0 if message.act else state.revoked
        state = evolve(_renewed(state, message.identity), revoked=revoked)
    if parent is not None and not message.fork and parent.family == state.family:
        state = state.on_task(parent.task or state.task)
    state = _update(db, stored, _valid(state, now))
    db.run("UPDATE sessions SET used_at = ? WHERE id = ?", now, state.id)
    if (state.expires_at, state.claimed_groups) != (stored.expires_at, stored.claimed_groups):
        db.run(
            "UPDATE sessions SET expires_at = ?, claimed_groups = ?, revision = revision + 1"
            f" WHERE id != ? AND {_WITH_DESCENDANTS}",
            *(state.expires_at, state.claimed_groups, state.id, state.id),
        )
    return state


def _describe(db: Db, identity: Identity) -> None:
    name, email = (
        text if is_id(text) else None for text in (identity.display_name, identity.email)
    )
    if name or email:
        db.run(
            "INSERT INTO people VALUES (?, ?, ?) ON CONFLICT (user_id)"
            " DO UPDATE SET display_name = excluded.display_name, email = excluded.email",
            *(identity.user_id, name, email),
        )


def forget(db: Db, policy: Policy, message: Forget, now: int) -> None:
    db.run("DELETE FROM people WHERE user_id = ?", message.act.target)
    audit.record(db, message.act, policy, now)


def revoke(db: Db, policy: Policy, message: Revoke, now: int) -> int:
    which = "user_id = ?" if message.of_user else _WITH_DESCENDANTS
    rows = db.run(
        "UPDATE sessions SET revoked = 1, revision = revision + 1"
        f" WHERE revoked = 0 AND {which} RETURNING 1",
        message.act.target,
    )
    audit.record(db, message.act, policy, now, {"sessions": len(rows)})
    return len(rows)


def select(db: Db, policy: Policy, message: Select, now: int) -> SessionState:
    state = _valid(_load(db, message.session_id), now)
    if message.expected_revision not in (None, state.selection_revision):
        raise GovernorError(
            Code.SELECTION_REVISION_CONFLICT,
            f"the selection is at revision {state.selection_revision}, "
            f"not {message.expected_revision}",
        )
    route = message.resolve(policy)
    if isinstance(route, Refusal):
        raise route.error()
    if route is None:
        chosen = evolve(state, selection_mode="auto")
    else:
        chosen = evolve(state, selection_mode="manual", manual_route=route)
    if chosen == state:
        return state
    return _update(db, state, evolve(chosen, selection_revision=state.selection_revision + 1))


def set_task(db: Db, message: SetTask) -> SessionState:
    state = _load(db, message.session_id)
    if state is None:
        raise _UNBOUND.error()
    limits = message.choice.over(state.task)
    moved = state.on_task(limits)
    if moved != state:
        # Its children follow it, and all that share the budget have the same limits.
        for root, scope in ((state.id, state.task_scope), (state.family, moved.task_scope)):
            db.run(
                "UPDATE sessions SET task_scope = ?, task_max_tokens = ?, task_max_ms = ?,"
                " revision = revision + 1 WHERE id != ? AND family = ?"
                f" AND coalesce(task_scope, '') = ? AND {_WITH_DESCENDANTS}",
                *(*astuple(limits), state.id, state.family, scope or "", root),
            )
    return _update(db, state, moved)
