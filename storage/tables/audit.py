"""The audit log: who did what. An entry commits with the change that it describes."""

import getpass
from functools import cache

from ...protocol import codec
from ...protocol.config.policy import Policy
from ...protocol.records import Act
from ..backends.sql import Db


def record(db: Db, act: Act, policy: Policy, now: int, changes: object = ()) -> None:
    day = policy.day(now)
    db.run(
        "INSERT INTO audit_log (created_at, day, actor, action, target, config_revision, changes)"
        " VALUES (?, ?, ?, ?, ?, ?, ?)",
        *(now, day, act.actor, act.action, act.target, policy.revision, codec.pack(changes)),
    )


@cache
def process_owner() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "local"
