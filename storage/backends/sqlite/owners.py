"""Which governors on this machine are alive, so that only a dead one's holds are reclaimed.

A worker keeps a lock on a file of its own, which the kernel drops when the process dies. Unlike a
process id it cannot be reused, and unlike a heartbeat it does not lapse when the process is slow.
The host locks a second file, and so its governor stays alive while a worker is being replaced.
"""

import glob
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from ...files import create_private_file
from ...locking import open_descriptor, try_lock
from .connection import SqliteDb, primary_code

_PREDECESSOR_SECONDS = 5  # for a killed worker to let go


class Owners:
    def __init__(self, database: Path) -> None:
        self._database = database
        self._lock: SqliteDb | None = None

    def _file(self, owner: str) -> Path:
        return self._database.with_name(f"{self._database.name}-owner-{owner}")

    def host_file(self, owner: str) -> Path:
        return self._file(f"{owner}-host")

    def _all(self) -> Iterator[str]:
        pattern = glob.escape(self._file("").name) + "[0-9a-f]" * 16
        return (file.name[-16:] for file in self._database.parent.glob(pattern))

    def join(self, owner: str) -> None:
        self.count_living()
        while self._lock is None:
            create_private_file(self._file(owner))
            try:
                lock = _locked(self._file(owner), _PREDECESSOR_SECONDS)
            except sqlite3.OperationalError:
                if self._file(owner).exists():
                    raise
                continue
            # Until it was locked, another governor could take it for a dead one's.
            if self._file(owner).exists():
                self._lock = lock
            else:
                lock.close()
        create_private_file(self.host_file(owner))

    def leave(self, owner: str) -> None:
        if self._lock is not None:
            self._lock.close()
            self._delete(owner)

    def is_alive(self, owner: str) -> bool:
        """It deletes a dead one's files."""
        if _host_is_alive(self.host_file(owner)):
            return True
        try:
            with closing(_locked(self._file(owner), 0)), suppress(OSError):
                self._delete(owner)
        except sqlite3.Error as error:
            # A file that cannot be tested, such as another account's, counts as alive.
            return primary_code(error) == sqlite3.SQLITE_BUSY or self._file(owner).exists()
        with suppress(OSError):
            if os.name == "nt":  # where a file cannot be deleted while it is open
                self._delete(owner)
        return False

    def count_living(self) -> int:
        return sum(map(self.is_alive, list(self._all())))

    def _delete(self, owner: str) -> None:
        self.host_file(owner).unlink(missing_ok=True)
        self._file(owner).unlink(missing_ok=True)


def _locked(file: Path, timeout: float) -> SqliteDb:
    lock = SqliteDb(file, write=True, timeout=timeout)
    try:
        lock.run("PRAGMA journal_mode = OFF")
        lock.run("BEGIN EXCLUSIVE")
    except BaseException:
        lock.close()
        raise
    return lock


def _host_is_alive(file: Path) -> bool:
    try:
        descriptor = open_descriptor(file)
    except OSError:
        return False
    try:
        return not try_lock(descriptor)
    finally:
        os.close(descriptor)
