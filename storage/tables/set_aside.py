"""`set_aside_charges`: charges that made a commit fail, kept until they can be stored."""

from ...protocol import codec
from ...protocol.records import AttemptKey, Charge
from ..backends.sql import Db

_TRIED_AT_ONCE = 100
_THIS = "request_id = ? AND fallback_index = ?"


def insert(db: Db, charge: Charge, cause: str) -> None:
    row = *charge.key, charge.bill.credit_nanos, cause, codec.pack(charge)
    db.run("INSERT INTO set_aside_charges VALUES (?, ?, ?, ?, ?)", *row)


def take(db: Db, key: AttemptKey) -> int | None:
    """Delete the attempt's row if it has one, and return its nanos."""
    query = f"DELETE FROM set_aside_charges WHERE {_THIS} RETURNING credit_nanos"
    nanos: int | None = db.value(query, *key)
    return nanos


def some(db: Db) -> list[Charge]:
    rows = db.run(f"SELECT charge FROM set_aside_charges ORDER BY random() LIMIT {_TRIED_AT_ONCE}")
    return [codec.unpack(body, Charge) for (body,) in rows]
