"""Which governors on this machine are alive, so that only a dead one's holds are reclaimed.

Each keeps a lock on a file of its own, which the kernel drops when the process dies. Unlike a
process id it cannot be reused, and unlike a heartbeat it does not lapse when the process is slow.
The lock is SQLite's, which works on every platform and between governors in one process.

Use these inside a write transaction: then nobody sees a file between its creation and its lock.
"""

import glob
import secrets
import sqlite3
from contextlib import closing
from pathlib import Path

from ...files import connect, create_private_file, primary_code


def living(database: Path) -> list[Path]:
    """The files of those that are alive. It deletes the others."""
    found = []
    for file in database.parent.glob(glob.escape(f"{database.name}-owner-") + "[0-9a-f]" * 16):
        if _is_locked(file):
            found.append(file)
        else:
            file.unlink(missing_ok=True)
    return found


class Owner:
    def __init__(self, database: Path) -> None:
        self.id = secrets.token_hex(8)
        self._database = database
        living(database)
        create_private_file(self._file(self.id))
        self._lock = connect(self._file(self.id), 0)
        _take(self._lock)

    def _file(self, owner: str) -> Path:
        return self._database.with_name(f"{self._database.name}-owner-{owner}")

    def is_alive(self, owner: str) -> bool:
        return owner == self.id or _is_locked(self._file(owner))

    def close(self) -> None:
        self._lock.close()
        self._file(self.id).unlink(missing_ok=True)


def _take(lock: sqlite3.Connection) -> None:
    lock.execute("PRAGMA journal_mode = OFF")
    lock.execute("BEGIN EXCLUSIVE")


def _is_locked(file: Path) -> bool:
    try:
        with closing(connect(file, 0)) as lock:
            _take(lock)
    except sqlite3.Error as error:
        # A file that cannot be tested, such as another account's, counts as alive.
        return primary_code(error) == sqlite3.SQLITE_BUSY or file.exists()
    return False
