"""What a commit locks, where several can run at once.

The order is always the ledger, the sessions that commands name, the owners of budgets and rates,
and the daily totals. A user's lock also covers that user's sessions and tasks.
"""

from collections.abc import Iterable, Sequence
from zlib import crc32

from ..protocol.commands import (
    Bind,
    Command,
    Confirm,
    Flush,
    Note,
    Remember,
    ResetTask,
    Select,
    SetTask,
)
from ..protocol.quota.limits import Hold
from .backends.sql import Bulk, Db

_SESSION_LOCKS = 4096  # a lock is a row that stays, so sessions share them
_USERS = Bulk("wanted", "SELECT user_id FROM batch CROSS JOIN sessions WHERE id = wanted")
_BESIDE_OTHERS = Bind, Confirm, Flush, Note, Remember, ResetTask, Select, SetTask


def needs_whole_ledger(commands: Sequence[Command]) -> bool:
    """An administrator's change binds every commit after it."""
    return not all(isinstance(command, _BESIDE_OTHERS) for command in commands)


def take(db: Db, commands: Sequence[Command], holds: Sequence[Hold], users: Iterable[str]) -> None:
    sessions, owners = set(), {("user", user) for user in users}
    for command in commands:
        if isinstance(command, Bind | Select | SetTask):
            sessions.add(command.session_id)
        if isinstance(command, Bind):
            user = command.identity.user_id if command.identity else command.default_user
            owners.add(("user", user or ""))
            sessions.add(command.parent or command.session_id)
        elif isinstance(command, ResetTask):
            sessions.add(command.key[0])
        elif isinstance(command, Remember):
            owners.add(("cache", ""))
    db.lock(f"session:{crc32(name.encode()) % _SESSION_LOCKS}" for name in sessions)
    owners.update(("user", user) for (user,) in db.bulk(_USERS, [(name,) for name in sessions]))
    owners.update((key[0], key[1]) for hold in holds for key, _ in (*hold.budgets, *hold.rates))
    db.lock(map(":".join, owners - {("user", "")}))
    if any(isinstance(command, Note) for command in commands):
        db.may_keep_house(wait=True)
