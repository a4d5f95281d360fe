"""Policy in the ledger: one row for the rules, for each model and for each user."""

import getpass
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from attrs import evolve

from ..protocol import codec
from ..protocol.config import Config
from ..protocol.errors import Code, GovernorError
from ..protocol.messages import ChangePolicy
from ..protocol.policy import ModelPolicy, Policy, Rules, UserPolicy
from .sql import Bulk, Db

_KINDS: dict[str, type] = {"rules": Rules, "models": ModelPolicy, "users": UserPolicy}
_PUT = Bulk(
    "kind, name, revision, body",
    "INSERT INTO policy SELECT * FROM batch WHERE true"
    " ON CONFLICT DO UPDATE SET revision = excluded.revision, body = excluded.body",
)


def _entries(policy: Policy) -> dict[str, Mapping[str, Any]]:
    rules = {"": policy.rules} if policy.revision else {}
    return {"rules": rules, "models": policy.models, "users": policy.users}


def refresh(db: Db, known: Policy) -> Policy:
    """The newest policy. Only the entries that changed since `known` are read."""
    revision = db.value("SELECT config_revision FROM ledger")
    if revision == known.revision:
        return known
    entries = {kind: dict(table) for kind, table in _entries(known).items()}
    unpack = cache(codec.unpack)  # most users share a few bodies
    for kind, name, body in db.run(
        "SELECT kind, name, body FROM policy WHERE revision > ?", known.revision
    ):
        if body is None:
            entries[kind].pop(name, None)
        else:
            entries[kind][name] = unpack(body, _KINDS[kind])
    return Policy(revision, entries["rules"][""], entries["models"], entries["users"])


def _differences(old: Policy, new: Policy) -> Iterator[tuple[str, str, Any, Any]]:
    olds = _entries(old)
    for kind, after in _entries(new).items():
        before = olds[kind]
        if before is not after:
            for name in {**before, **after}:
                was, now = before.get(name), after.get(name)
                if was is not now and was != now:
                    yield kind, name, was, now


def save(db: Db, old: Policy, new: Policy, action: str, target: str, now: int) -> Policy:
    """Store the difference with its audit entry. No difference keeps the revision."""
    new = evolve(new, revision=old.revision + 1)
    changes = list(_differences(old, new))
    if not changes:
        return old
    db.bulk(
        _PUT,
        [
            (kind, name, new.revision, None if entry is None else codec.pack(entry))
            for kind, name, _, entry in changes
        ],
    )
    db.run("UPDATE ledger SET config_revision = ?", new.revision)
    audit(db, action, target, new.revision, now, changes)
    return new


def audit(db: Db, action: str, target: str, revision: int, now: int, changes: object = ()) -> None:
    db.run(
        "INSERT INTO audit_log (created_at, actor, action, target, config_revision, changes)"
        " VALUES (?, ?, ?, ?, ?, ?)",
        *(now, _process_owner(), action, target, revision, codec.pack(changes)),
    )


@cache
def _process_owner() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "local"


def change(db: Db, policy: Policy, message: ChangePolicy, now: int) -> Policy:
    if message.expected_revision not in (None, policy.revision):
        raise GovernorError(
            Code.REVISION_CONFLICT,
            f"the policy is at revision {policy.revision}, not {message.expected_revision}; "
            "read it again and repeat the change",
        )
    return save(db, policy, message.edit(policy), message.action, message.target, now)


def fingerprint(policy: Policy) -> str:
    """Over the meaning, so that a comment or an identity setting is not a change of policy."""
    return codec.digest(
        [codec.plain(policy.rules), codec.plain(policy.models), codec.plain(policy.users)]
    )


def seed(db: Db, config: Config, now: int) -> Policy:
    """The stored policy. Only an empty ledger takes the config's."""
    policy = refresh(db, Policy())
    if policy.revision:
        return policy
    db.run(
        "UPDATE ledger SET config_source = ?, config_hash = ?",
        *(config.source, fingerprint(config.policy)),
    )
    return save(db, policy, config.policy, "seed", config.source, now)
