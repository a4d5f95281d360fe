"""`sessions` and `people`. The rules for whose a session is are in `protocol/sessions.py`."""

from collections.abc import Iterable
from typing import Any

from attrs import astuple, evolve

from ...protocol import sessions as rules
from ...protocol.commands import Revoke, Select, SetTask
from ...protocol.config.policy import Policy
from ...protocol.quota.tasks import TaskLimits
from ...protocol.sessions import Claims, OpenedSession, Opening, SessionState
from ..backends.sql import Bulk, Db, Row
from . import decisions

_NAMES = (
    *("id", "user_id", "revision", "family", "selection_mode", "manual_route"),
    *("selection_revision", "expires_at", "revoked", "claimed_groups"),
    *("task_scope", "task_max_tokens", "task_max_ms"),
)
_COLUMNS = ", ".join(_NAMES)
_MARKS = ", ".join("?" * len(_NAMES))
_CHANGED = Bulk(
    "known_id, known_revision",
    f"SELECT known_id, {_COLUMNS} FROM batch LEFT JOIN sessions ON id = known_id"
    " WHERE revision IS NULL OR revision != known_revision",
)
_NOTE_REQUESTS = Bulk(
    "session, request, moment",
    "UPDATE sessions SET last_request_id = request, used_at = moment FROM batch WHERE id = session",
)
_WITH_DESCENDANTS = (
    "id IN (WITH RECURSIVE line(member) AS (SELECT id FROM sessions WHERE id = ?"
    " UNION SELECT id FROM line JOIN sessions ON parent_id = member) SELECT member FROM line)"
)


def _row(state: SessionState) -> list[Any]:
    task = state.task
    spelt = {
        "revoked": int(state.revoked),
        "claimed_groups": "\t".join(state.claimed_groups),
        "task_scope": task and task.scope,
        "task_max_tokens": task.max_tokens if task else 0,
        "task_max_ms": task.max_ms if task else 0,
    }
    return [spelt[name] if name in spelt else getattr(state, name) for name in _NAMES]


def _state(row: Row) -> SessionState:
    values = dict(zip(_NAMES, row, strict=True))
    scope, tokens, ms = (values.pop(f"task_{name}") for name in ("scope", "max_tokens", "max_ms"))
    values["task"] = None if scope is None else TaskLimits(scope, tokens, ms)
    values["revoked"] = bool(values["revoked"])
    values["claimed_groups"] = tuple(filter(None, values["claimed_groups"].split("\t")))
    return SessionState(**values)


def _load(db: Db, session_id: str | None) -> SessionState | None:
    if session_id is None:
        return None
    rows = db.run(f"SELECT {_COLUMNS} FROM sessions WHERE id = ?", session_id)
    return _state(rows[0]) if rows else None


def insert(db: Db, state: SessionState, parent: str | None, now: int) -> None:
    db.run(
        f"INSERT INTO sessions ({_COLUMNS}, parent_id, used_at) VALUES ({_MARKS}, ?, ?)"
        " ON CONFLICT DO NOTHING",
        *(*_row(state), parent, now),
    )


def _update(db: Db, old: SessionState, new: SessionState) -> SessionState:
    if new == old:
        return old
    new = evolve(new, revision=old.revision + 1)
    db.run(f"UPDATE sessions SET ({_COLUMNS}) = ({_MARKS}) WHERE id = ?", *_row(new), new.id)
    return new


def changed(db: Db, revisions: Iterable[tuple[str, int]]) -> dict[str, SessionState | None]:
    """The stored state of each session that is not at the given revision. None if it has gone."""
    rows = db.bulk(_CHANGED, list(set(revisions)))
    return {name: None if row[0] is None else _state(row) for name, *row in rows}


def note_requests(db: Db, rows: Iterable[Row]) -> None:
    """Each row is a session's id, its latest request's id and the time."""
    db.bulk(_NOTE_REQUESTS, list(rows))


def bind(db: Db, policy: Policy, opening: Opening, now: int) -> OpenedSession:
    stored = _load(db, opening.session_id)
    state = rules.opened(
        opening,
        stored=stored,
        parent=_load(db, opening.parent),
        default_mode="manual" if policy.rules.routing.default == "manual" else "auto",
        now=now,
    )
    if opening.claims is not None:
        _describe(db, opening.claims)
    if stored is None:
        insert(db, state, opening.parent, now)
        return OpenedSession(state, None)
    state = _update(db, stored, state)
    db.run("UPDATE sessions SET used_at = ? WHERE id = ?", now, state.id)
    if (state.expires_at, state.claimed_groups) != (stored.expires_at, stored.claimed_groups):
        db.run(
            "UPDATE sessions SET expires_at = ?, claimed_groups = ?, revision = revision + 1"
            f" WHERE id != ? AND {_WITH_DESCENDANTS}",
            *(state.expires_at, "\t".join(state.claimed_groups), state.id, state.id),
        )
    return OpenedSession(state, decisions.last_of_session(db, state.id))


def _describe(db: Db, claims: Claims) -> None:
    if claims.display_name or claims.email:
        db.run(
            "INSERT INTO people VALUES (?, ?, ?) ON CONFLICT (user_id)"
            " DO UPDATE SET display_name = excluded.display_name, email = excluded.email",
            *(claims.user_id, claims.display_name, claims.email),
        )


def forget(db: Db, user_id: str) -> None:
    db.run("DELETE FROM people WHERE user_id = ?", user_id)


def revoke(db: Db, command: Revoke) -> int:
    which = "user_id = ?" if command.of_user else _WITH_DESCENDANTS
    rows = db.run(
        "UPDATE sessions SET revoked = 1, revision = revision + 1"
        f" WHERE revoked = 0 AND {which} RETURNING 1",
        command.audit.target,
    )
    return len(rows)


def select(db: Db, command: Select, now: int) -> SessionState:
    state = rules.valid(_load(db, command.session_id), now)
    rules.check_selection_revision(state, command.expected_revision)
    return _update(db, state, rules.selected(state, command.route))


def set_task(db: Db, command: SetTask) -> SessionState:
    state = _load(db, command.session_id)
    if state is None:
        raise rules.UNBOUND.error()
    limits = command.choice.over(state.task)
    if limits != state.task:
        # Its children follow it, and all that share the budget have the same limits.
        earlier = state.task.scope if state.task else ""
        for root, scope in ((state.id, earlier), (state.family, limits.scope)):
            db.run(
                "UPDATE sessions SET task_scope = ?, task_max_tokens = ?, task_max_ms = ?,"
                " revision = revision + 1 WHERE id != ? AND family = ?"
                f" AND coalesce(task_scope, '') = ? AND {_WITH_DESCENDANTS}",
                *(*astuple(limits), state.id, state.family, scope, root),
            )
    return _update(db, state, evolve(state, task=limits))
