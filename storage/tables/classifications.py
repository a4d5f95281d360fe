"""`classifier_cache`: the LLM classifier's answers. It holds hashes and labels, and no text."""

from typing import NamedTuple

from ...protocol import codec
from ...protocol.commands import CacheClassification
from ...protocol.values import Classification
from ..backends.sql import Db
from ..query import brief_query

_EXPIRED_FOR_EACH_NEW = 8


class Cached(NamedTuple):
    classification: Classification
    expires_at: int


@brief_query
def recall(db: Db, key: str, now: int) -> Cached | None:
    rows = db.run(
        "SELECT body, expires_at FROM classifier_cache WHERE key = ? AND expires_at > ?", key, now
    )
    return next((Cached(codec.unpack(body, Classification), end) for body, end in rows), None)


def store(db: Db, command: CacheClassification, now: int) -> None:
    db.run(
        "DELETE FROM classifier_cache WHERE key IN"
        " (SELECT key FROM classifier_cache WHERE expires_at <= ? LIMIT ?)",
        *(now, _EXPIRED_FOR_EACH_NEW),
    )
    db.run(
        "INSERT INTO classifier_cache VALUES (?, ?, ?)"
        " ON CONFLICT (key) DO UPDATE SET body = excluded.body, expires_at = excluded.expires_at",
        *(command.key, codec.pack(command.classification), command.expires_at),
    )


def clear(db: Db) -> None:
    db.run("DELETE FROM classifier_cache")
