"""Policy in the ledger: one row for the rules, for each model and for each user."""

import secrets
from functools import cache

from attrs import evolve

from ...protocol import codec
from ...protocol.commands import ChangePolicy
from ...protocol.config import edits
from ...protocol.config.policy import ModelPolicy, Policy, Rules, UserPolicy
from ...protocol.config.settings import Config
from ...protocol.errors import Code, GovernorError
from ...protocol.records import Act
from ..backends.sql import Bulk, Db
from . import audit

_KINDS: dict[str, type] = {"rules": Rules, "models": ModelPolicy, "users": UserPolicy}
_PUT = Bulk(
    "kind, name, revision, body",
    "INSERT INTO policy SELECT * FROM batch WHERE true"
    " ON CONFLICT (kind, name) DO UPDATE SET revision = excluded.revision, body = excluded.body",
)


def refresh(db: Db, known: Policy) -> Policy:
    """The newest policy. Only the entries that changed since `known` are read."""
    ((revision, key),) = db.run("SELECT config_revision, hmac_key FROM ledger")
    if revision == known.revision:
        return known
    entries = {kind: dict(table) for kind, table in edits.entries(known).items()}
    unpack = cache(codec.unpack)  # most users share a few bodies
    for kind, name, body in db.run(
        "SELECT kind, name, body FROM policy WHERE revision > ?", known.revision
    ):
        if body is None:
            entries[kind].pop(name, None)
        else:
            entries[kind][name] = unpack(body, _KINDS[kind])
    return Policy(revision, entries["rules"][""], entries["models"], entries["users"], key)


def _save(db: Db, old: Policy, new: Policy, act: Act, now: int) -> Policy:
    """Store the difference with its audit entry. No difference keeps the revision."""
    new = evolve(new, revision=old.revision + 1)
    changes = list(edits.differences(old, new))
    if not changes:
        return old
    db.bulk(
        _PUT,
        [(c.kind, c.name, new.revision, c.after and codec.pack(c.after)) for c in changes],
    )
    db.run("UPDATE ledger SET config_revision = ?", new.revision)
    audit.record(db, act, new, now, changes)
    return new


def change(db: Db, policy: Policy, message: ChangePolicy, now: int) -> Policy:
    if message.expected_revision not in (None, policy.revision):
        raise GovernorError(
            Code.REVISION_CONFLICT,
            f"the policy is at revision {policy.revision}, not {message.expected_revision}; "
            "read it again and repeat the change",
        )
    if message.imported is not None:
        _note_source(db, message.act.target, message.imported)
    return _save(db, policy, message.edit(policy), message.act, now)


def _note_source(db: Db, source: str, fingerprint: str) -> None:
    db.run("UPDATE ledger SET config_source = ?, config_hash = ?", source, fingerprint)


def last_imported(db: Db) -> str:
    return str(db.value("SELECT config_hash FROM ledger"))


def seed(db: Db, config: Config, now: int) -> Policy:
    """The stored policy. Only an empty ledger takes the config's."""
    policy = refresh(db, Policy())
    if policy.revision:
        return policy
    key = secrets.token_bytes(32)
    db.run("UPDATE ledger SET hmac_key = ?, pseudonym_key = ?", key, secrets.token_bytes(32))
    _note_source(db, config.source, edits.fingerprint(config.policy))
    act = Act(audit.process_owner(), "seed", config.source)
    return _save(db, policy, evolve(config.policy, hmac_key=key), act, now)
