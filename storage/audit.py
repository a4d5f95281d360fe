"""The audit log: who did what. An entry commits with the change that it describes."""

import getpass
from functools import cache

from ..protocol import codec
from ..protocol.records import Act
from .sql import Db


def record(db: Db, act: Act, revision: int, now: int, changes: object = ()) -> None:
    db.run(
        "INSERT INTO audit_log (created_at, actor, action, target, config_revision, changes)"
        " VALUES (?, ?, ?, ?, ?, ?)",
        *(now, act.actor, act.action, act.target, revision, codec.pack(changes)),
    )


@cache
def process_owner() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "local"
