"""`audit_log`: who did what. An entry commits with the change that it describes."""

from ...protocol import codec
from ...protocol.commands import AuditEntry
from ...protocol.config.policy import Policy
from ..backends.sql import Db


def record(db: Db, entry: AuditEntry, policy: Policy, now: int, changes: object = ()) -> None:
    db.run(
        "INSERT INTO audit_log (created_at, day, actor, action, target, config_revision, changes)"
        " VALUES (?, ?, ?, ?, ?, ?, ?)",
        *(now, policy.day(now), entry.actor, entry.action, entry.target),
        *(policy.revision, codec.pack(changes)),
    )
