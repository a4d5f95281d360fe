"""What a commit locks, where several can run at once.

The order is always the ledger, the sessions that commands name, the budgets and rates, and the
daily totals. A user's lock also covers that user's sessions and tasks.
"""

from collections.abc import Iterable, Sequence
from typing import Any
from zlib import crc32

from ...protocol import commands
from ...protocol.quota.limits import Limits
from ..backends.sql import Bulk, Db

_SESSION_LOCKS = 4096  # a lock is a row that stays, so sessions share them
_USERS = Bulk("wanted", "SELECT user_id FROM batch CROSS JOIN sessions WHERE id = wanted")


def take(
    db: Db, asked: Sequence[commands.Command[Any]], distinct: Iterable[Limits], users: Iterable[str]
) -> None:
    sessions: set[str] = set()
    keys = {f"user:{user}" for user in users}
    for command in asked:
        match command:
            case commands.Bind(opening):
                sessions |= {opening.session_id, opening.parent or opening.session_id}
                if user := opening.claims.user_id if opening.claims else opening.default_user:
                    keys.add(f"user:{user}")
            case commands.Select(session_id) | commands.SetTask(session_id):
                sessions.add(session_id)
            case commands.ResetTask(key):
                sessions.add(key.family)
            case commands.CacheClassification():
                keys.add("cache:")
    db.lock(f"session:{crc32(name.encode()) % _SESSION_LOCKS}" for name in sessions)
    keys.update(f"user:{user}" for (user,) in db.bulk(_USERS, [(name,) for name in sessions]))
    for limits in distinct:
        keys.update(f"{account.kind}:{account.name}" for account, _ in limits.budgets)
        keys.update(f"{subject.kind}:{subject.name}" for subject, _ in limits.rates)
    db.lock(keys)
