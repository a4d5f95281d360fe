"""The LLM classifier's cache. It holds keyed hashes and labels, and no text."""

import secrets

from attrs import evolve

from ...protocol import codec
from ...protocol.commands import Remember, RotateKey
from ...protocol.config.policy import Policy
from ...protocol.values import Classification
from ..backends.sql import Db
from . import audit

_EXPIRED_FOR_EACH_NEW = 8


def recall(db: Db, key: str, now: int) -> tuple[Classification, int] | None:
    """The entry, and when it expires."""
    rows = db.run(
        "SELECT body, expires_at FROM classifier_cache WHERE key = ? AND expires_at > ?", key, now
    )
    return (codec.unpack(rows[0][0], Classification), rows[0][1]) if rows else None


def remember(db: Db, message: Remember, now: int) -> None:
    db.run(
        "DELETE FROM classifier_cache WHERE key IN"
        " (SELECT key FROM classifier_cache WHERE expires_at <= ? LIMIT ?)",
        *(now, _EXPIRED_FOR_EACH_NEW),
    )
    db.run(
        "INSERT INTO classifier_cache VALUES (?, ?, ?)"
        " ON CONFLICT (key) DO UPDATE SET body = excluded.body, expires_at = excluded.expires_at",
        *(message.key, codec.pack(message.classification), message.expires_at),
    )


def rotate_key(db: Db, policy: Policy, message: RotateKey, now: int) -> Policy:
    """A new revision, so that every process takes the new key at once."""
    policy = evolve(policy, revision=policy.revision + 1, hmac_key=secrets.token_bytes(32))
    db.run("UPDATE ledger SET config_revision = ?, hmac_key = ?", policy.revision, policy.hmac_key)
    db.run("DELETE FROM classifier_cache")
    audit.record(db, message.act, policy, now)
    return policy
