"""`policy`: one row for the rules, for each model and for each user."""

import secrets
from functools import cache
from typing import NamedTuple

from attrs import evolve, field, frozen

from ...protocol import codec
from ...protocol.commands import AuditEntry, ChangePolicy
from ...protocol.config import edits
from ...protocol.config.policy import ModelPolicy, Policy, Rules, UserPolicy
from ..backends.sql import Bulk, Db
from ..query import brief_query
from . import audit, classifications

_KINDS: dict[str, type] = {"rules": Rules, "models": ModelPolicy, "users": UserPolicy}
_PUT = Bulk(
    "kind, name, revision, body",
    "INSERT INTO policy SELECT * FROM batch WHERE true"
    " ON CONFLICT (kind, name) DO UPDATE SET revision = excluded.revision, body = excluded.body",
)
_VERSION = (
    "SELECT config_revision, coalesce(stamp, config_revision)"
    " FROM ledger LEFT JOIN policy_revisions ON revision = config_revision"
)


class PolicyVersion(NamedTuple):
    revision: int
    stamp: int

    @classmethod
    def of(cls, policy: Policy) -> "PolicyVersion":
        return cls(policy.revision, policy.stamp)


@frozen(kw_only=True)
class PolicyUpdate:
    """What turns one version of the policy into the newest."""

    version: PolicyVersion
    hmac_key: bytes = field(repr=False)
    is_whole: bool  # the newest does not descend from that version, as after a restore
    bodies: dict[str, dict[str, bytes | None]]  # by kind and name; None if it was removed

    def applied_to(self, known: Policy) -> Policy:
        entries = edits.entries(Policy() if self.is_whole else known)
        unpack = cache(codec.unpack)  # most users share a few bodies
        for kind, bodies in self.bodies.items():
            table = entries[kind] = dict(entries[kind])
            for name, body in bodies.items():
                if body is None:
                    table.pop(name, None)
                else:
                    table[name] = unpack(body, _KINDS[kind])
        return Policy(
            revision=self.version.revision,
            stamp=self.version.stamp,
            rules=entries["rules"][""],
            models=entries["models"],
            users=entries["users"],
            hmac_key=self.hmac_key,
        )


def _version(db: Db) -> PolicyVersion:
    return PolicyVersion(*db.run(_VERSION)[0])


@brief_query
def update_since(db: Db, known: PolicyVersion) -> PolicyUpdate | None:
    """Only the entries that changed are read."""
    version = _version(db)
    if version == known:
        return None
    stamp = db.value("SELECT stamp FROM policy_revisions WHERE revision = ?", known.revision)
    descends = known.revision < version.revision and known.stamp == (stamp or known.revision)
    bodies: dict[str, dict[str, bytes | None]] = {}
    for kind, name, body in db.run(
        "SELECT kind, name, body FROM policy WHERE revision > ?", known.revision if descends else 0
    ):
        bodies.setdefault(kind, {})[name] = body
    key = db.value("SELECT hmac_key FROM ledger")
    return PolicyUpdate(version=version, hmac_key=key, is_whole=not descends, bodies=bodies)


def rules_in_force(db: Db, known: Policy) -> Policy:
    """The newest policy without its models and users, which no transaction needs."""
    version = _version(db)
    if version == PolicyVersion.of(known):
        return known
    body = db.value("SELECT body FROM policy WHERE kind = 'rules'")
    rules = Rules() if body is None else codec.unpack(body, Rules)
    return Policy(revision=version.revision, stamp=version.stamp, rules=rules)


def _next_revision(db: Db, policy: Policy) -> int:
    revision = policy.revision + 1
    db.run("UPDATE ledger SET config_revision = ?", revision)
    db.run("INSERT INTO policy_revisions VALUES (?, ?)", revision, secrets.randbits(62) + 1)
    return revision


def change(db: Db, policy: Policy, command: ChangePolicy, now: int) -> int | None:
    """Store the changes with their audit entry. With none, the revision stays."""
    if command.stamp != policy.stamp:
        return None
    if not policy.revision:
        keys = secrets.token_bytes(32), secrets.token_bytes(32)
        db.run("UPDATE ledger SET hmac_key = ?, pseudonym_key = ?", *keys)
    if command.fingerprint is not None:
        source = command.audit.target
        db.run("UPDATE ledger SET config_source = ?, config_hash = ?", source, command.fingerprint)
    if not command.changes:
        return policy.revision
    revision = _next_revision(db, policy)
    rows = [(c.kind, c.name, revision, c.after and codec.pack(c.after)) for c in command.changes]
    db.bulk(_PUT, rows)
    audit.record(db, command.audit, rules_in_force(db, policy), now, command.changes)
    return revision


def rotate_key(db: Db, policy: Policy, entry: AuditEntry, now: int) -> int:
    """As a new revision, so that every process takes the new key at once."""
    revision = _next_revision(db, policy)
    db.run("UPDATE ledger SET hmac_key = ?", secrets.token_bytes(32))
    classifications.clear(db)
    audit.record(db, entry, evolve(policy, revision=revision), now)
    return revision


@brief_query
def imported_fingerprint(db: Db) -> str:
    """Of the config that the policy was last imported from."""
    return str(db.value("SELECT config_hash FROM ledger"))


@brief_query
def pseudonym_key(db: Db) -> bytes:
    key: bytes = db.value("SELECT pseudonym_key FROM ledger")
    return key
