"""Sessions in the ledger: whose they are, and how they choose a model."""

from collections.abc import Iterable

from attrs import astuple, evolve, fields

from ..protocol.errors import Code, GovernorError
from ..protocol.messages import Bind, Select
from ..protocol.policy import Policy
from ..protocol.records import OpenedSession, SessionState
from . import queries
from .sql import Bulk, Db

_NAMES = [column.name for column in fields(SessionState)]
_COLUMNS = ", ".join(_NAMES)
_MARKS = ", ".join("?" * len(_NAMES))
_CHANGED = Bulk(
    "known_id, known_revision",
    f"SELECT {_COLUMNS} FROM batch CROSS JOIN sessions"
    " WHERE id = known_id AND revision != known_revision",
)


def changed(db: Db, known: Iterable[SessionState]) -> dict[str, SessionState]:
    """The stored state of those sessions that are no longer as `known` has them."""
    rows = db.bulk(_CHANGED, list({(state.id, state.revision) for state in known}))
    return {row[0]: SessionState(*row) for row in rows}


def _load(db: Db, session_id: str) -> SessionState | None:
    rows = db.run(f"SELECT {_COLUMNS} FROM sessions WHERE id = ?", session_id)
    return SessionState(*rows[0]) if rows else None


def _update(db: Db, state: SessionState) -> SessionState:
    state = evolve(state, revision=state.revision + 1)
    db.run(f"UPDATE sessions SET ({_COLUMNS}) = ({_MARKS}) WHERE id = ?", *astuple(state), state.id)
    return state


def _required(state: SessionState | None) -> SessionState:
    if state is None:
        raise GovernorError(
            Code.IDENTITY_REQUIRED,
            "this session is bound to no user; open it with user= or with headers=",
        )
    return state


def bind(db: Db, policy: Policy, message: Bind, now: int) -> OpenedSession:
    state = _load(db, message.session_id)
    if state is None and message.user_id is not None:
        manual = policy.rules.routing.default == "manual"
        state = SessionState(
            message.session_id, message.user_id, 1, "manual" if manual else "auto", None, 1
        )
        db.run(
            f"INSERT INTO sessions ({_COLUMNS}, created_at) VALUES ({_MARKS}, ?)",
            *astuple(state),
            now,
        )
        return OpenedSession(state, None)
    state = _required(state)
    if message.user_id not in (None, state.user_id):
        raise GovernorError(Code.IDENTITY_INVALID, "this session belongs to another user")
    last = db.value("SELECT last_request_id FROM sessions WHERE id = ?", state.id)
    decisions = queries.decisions_of(db, last) if last else []
    return OpenedSession(state, decisions[-1] if decisions else None)


def select(db: Db, message: Select) -> SessionState:
    state = _required(_load(db, message.session_id))
    if message.expected_revision not in (None, state.selection_revision):
        raise GovernorError(
            Code.SELECTION_REVISION_CONFLICT,
            f"the selection is at revision {state.selection_revision}, "
            f"not {message.expected_revision}",
        )
    if message.route is None:
        chosen = evolve(state, selection_mode="auto")
    else:
        chosen = evolve(state, selection_mode="manual", manual_route=message.route)
    if chosen == state:
        return state
    return _update(db, evolve(chosen, selection_revision=state.selection_revision + 1))
