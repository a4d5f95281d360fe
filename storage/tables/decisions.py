"""`routing_decisions`, with its `candidate_sets` and `pending_decisions`.

A decision's row is its canonical form, which `protocol/canonical.py` defines.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from ...protocol import canonical, codec
from ...protocol.decision import FIELDS, CandidateSet, Decision, Ranking
from ...protocol.quota.accounts import Account, Limit, accounts_of
from ...protocol.records import AttemptKey
from ..backends.sql import Bulk, Db, Row
from ..query import brief_query

_COLUMNS = ", ".join((*FIELDS, "decision_hash"))
_HASHES = Bulk(
    "request, attempt",
    "SELECT request, attempt, decision_hash FROM batch CROSS JOIN routing_decisions"
    " WHERE request_id = request AND fallback_index = attempt",
)
_INSERT = Bulk(_COLUMNS, f"INSERT INTO routing_decisions ({_COLUMNS}) SELECT * FROM batch")
_INSERT_SETS = Bulk(
    "digest, body",
    "INSERT INTO candidate_sets SELECT * FROM batch WHERE true ON CONFLICT DO NOTHING",
)
_MARK_PENDING = Bulk(
    "request_id, fallback_index, owner", "INSERT INTO pending_decisions SELECT * FROM batch"
)
_CONFIRM = Bulk(
    "request, attempt",
    "DELETE FROM pending_decisions WHERE (request_id, fallback_index) IN (SELECT * FROM batch)",
)


def hash_of(row: Row) -> str:
    """`row` has a value for each of `FIELDS`."""
    return canonical.hash_row(dict(zip(FIELDS, row, strict=True)))


def stored_hashes(db: Db, keys: Sequence[AttemptKey]) -> dict[AttemptKey, str]:
    return {AttemptKey(request, index): digest for request, index, digest in db.bulk(_HASHES, keys)}


def insert(db: Db, rows: Iterable[Row], candidate_sets: Iterable[CandidateSet]) -> None:
    distinct = {each.digest: each for each in candidate_sets}
    # In one order on every host, so that two commits cannot deadlock.
    db.bulk(_INSERT_SETS, [(digest, _body(distinct[digest])) for digest in sorted(distinct)])
    db.bulk(_INSERT, [[*row, hash_of(row)] for row in rows])


@lru_cache(256)
def _body(candidate_set: CandidateSet) -> bytes:
    return codec.pack(candidate_set.ranking)


def mark_pending(db: Db, keys: Iterable[AttemptKey], owner: str) -> None:
    db.bulk(_MARK_PENDING, [(*key, owner) for key in keys])


def confirm(db: Db, keys: Sequence[AttemptKey]) -> None:
    db.bulk(_CONFIRM, keys)


@lru_cache(1024)
def limits_from(text: str) -> tuple[Limit, ...]:
    """From the `limits` column."""
    names: list[Any] = [name.split(":", 2) for name in text.split("\t") if name]
    return tuple(
        Limit(kind, None if span == "rate" else span, *rest) for kind, span, *rest in names
    )


@lru_cache(4096)
def accounts_from(limits: str, user: str, day: str) -> list[Account]:
    """The budgets that a row counts toward, from its columns."""
    return accounts_of(limits_from(limits), user, day)


def _names_from(text: str) -> tuple[str, ...]:
    return tuple(filter(None, text.split(",")))


_READ: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("images", "tools", "finalize"), bool),
    **dict.fromkeys(("weights", "baseline_weights"), canonical.weights_from),
    **dict.fromkeys(("causes", "changed_fields"), _names_from),
    "limits": limits_from,
}


def _decision(row: Mapping[str, Any]) -> Decision:
    values = {name: _READ[name](row[name]) if name in _READ else row[name] for name in FIELDS}
    values["candidate_set"] = CandidateSet(codec.unpack(row["body"], Ranking), row["candidate_set"])
    return Decision(**values)


def where(db: Db, condition: str, *parameters: object) -> list[Decision]:
    rows = db.records(
        "SELECT d.*, body FROM routing_decisions d JOIN candidate_sets ON digest = candidate_set"
        f" WHERE {condition}",
        *parameters,
    )
    return [_decision(row) for row in rows]


def last_of_session(db: Db, session_id: str) -> Decision | None:
    found = where(
        db,
        "request_id = (SELECT last_request_id FROM sessions WHERE sessions.id = ?)"
        " ORDER BY fallback_index DESC LIMIT 1",
        session_id,
    )
    return found[0] if found else None


def pending_of_the_dead(db: Db, is_alive: Callable[[str], bool]) -> list[Decision]:
    return [
        decision
        for (owner,) in db.run("SELECT DISTINCT owner FROM pending_decisions")
        if not is_alive(owner)
        for decision in where(
            db,
            "(request_id, fallback_index) IN (SELECT request_id, fallback_index"
            " FROM pending_decisions WHERE owner = ?) ORDER BY id",
            owner,
        )
    ]


@brief_query
def ranking(db: Db, digest: str) -> Ranking:
    body = db.value("SELECT body FROM candidate_sets WHERE digest = ?", digest)
    return codec.unpack(body, Ranking)
