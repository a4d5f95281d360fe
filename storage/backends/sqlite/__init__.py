"""The ledger in a file, for the processes of one machine."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import cast

from ....protocol.config.settings import StorageSettings
from ....protocol.errors import GovernorError
from ...files import create_private_file, make_private_directory
from ..backend import IN_USE, MISSING, Backend
from ..sql import Db
from .connection import APPLICATION_ID, SqliteDb, primary_code
from .copies import new_file
from .guard import Expectation, Guard, LockTimeout
from .owners import Owners

LEAST_VERSION = (3, 35, 0)  # for RETURNING

_WAL_BYTES = 4 * 2**20  # a log that has grown past this is checkpointed
_LOCKED = "is locked by another program"
_CORRUPT = "is corrupt; put a backup in its place with `governor restore FILE`"
_OUTAGES = {
    sqlite3.SQLITE_BUSY: _LOCKED,
    sqlite3.SQLITE_READONLY: "is read-only",
    sqlite3.SQLITE_FULL: "cannot grow: the disk is full",
    sqlite3.SQLITE_IOERR: "met a disk error; check that the disk has room",
    sqlite3.SQLITE_CORRUPT: _CORRUPT,
    sqlite3.SQLITE_NOTADB: "is corrupt, or is not a database",
    sqlite3.SQLITE_INTERRUPT: "is closed",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened; check its path and permissions",
}
_STALE_LOG = (
    "does not match the write-ahead log (-wal) beside it, as when a backup has been copied over "
    "it; stop its governors, and run `governor restore FILE` with that backup"
)


class SqliteBackend(Backend):
    faults = sqlite3.Error, OSError, LockTimeout

    def __init__(self, path: Path, settings: StorageSettings, *, create: bool) -> None:
        super().__init__(str(path), settings, create=create)
        self.path, self._log = path, Path(f"{path}-wal")
        self._timeout = settings.lock_timeout_ms / 1000
        self._owners, self._owner = Owners(path), ""
        self._known: Expectation | None = None  # the main file, when it was last found in order
        if sqlite3.sqlite_version_info < LEAST_VERSION:
            least = ".".join(map(str, LEAST_VERSION))
            raise self.unavailable(
                f"needs SQLite {least} or later, and this Python has {sqlite3.sqlite_version}"
            )

    @cached_property
    def _guard(self) -> Guard:
        """On first use, so that nothing is left beside a file that is refused."""
        return Guard(self.path, self._timeout)

    def connect(self, *, write: bool) -> SqliteDb:
        if write:
            if self._create:
                self.made_directory = not self.path.parent.exists()
                create_private_file(self.path)  # SQLite gives its other files this one's mode
            elif not self.path.exists():
                raise self.unavailable(MISSING)
            # SQLite would open it for reading, and leave a read-only WAL behind for good.
            effective = os.access in os.supports_effective_ids
            if not os.access(self.path, os.W_OK, effective_ids=effective):
                raise self.unavailable("is read-only")
            self._file = self.path.stat()
        return SqliteDb(self.path, write=write, timeout=self._timeout)

    def join(self, db: Db, owner: str) -> None:
        is_current = self._prepare(db)
        self._owners.join(owner)
        self._owner, self.host_lock = owner, str(self._owners.host_file(owner))
        if not is_current:
            with self.migrating(db):
                pass

    def leave(self, db: Db) -> None:
        try:
            # The last connection to close makes a checkpoint.
            if "_guard" in vars(self):
                with self._locked(db), self._guard.checkpointing():
                    db.close()
                    if not self._log.exists():
                        self._guard.delete()
        except (GovernorError, *self.faults):
            self._close_without_checkpoint(db)
        db.close()
        self._owners.leave(self._owner)
        if "_guard" in vars(self):
            self._guard.close()

    def _close_without_checkpoint(self, db: Db) -> None:
        with suppress(sqlite3.Error), closing(self.connect(write=False)) as last:
            with suppress(sqlite3.Error):
                last.run("PRAGMA user_version")
            db.close()

    def is_alive(self, db: Db, owner: str) -> bool:
        return owner == self._owner or self._owners.is_alive(owner)

    def is_in_use(self) -> bool:
        return self._owners.count_living() > 0

    @contextmanager
    def committing(self, db: Db, *, exclusive: bool) -> Iterator[None]:
        with self._locked(db), cast(SqliteDb, db).writing():
            yield

    @contextmanager
    def migrating(self, db: Db) -> Iterator[None]:
        self._prepare(db)
        with self.committing(db, exclusive=True):
            if not self._is_current(version := self._version(db)):
                if version:  # from another connection, since this one is in a write transaction
                    backup = self.path.with_name(f"{self.path.name}.v{version}.backup")
                    with closing(self.connect(write=False)) as source, new_file(backup) as copy:
                        source.copy_to(copy)
                cast(SqliteDb, db).migrate(version)
            yield

    def _prepare(self, db: Db) -> bool:
        """Check the file, and set the connection up. Says whether the schema is current."""
        if self._log_size():
            # Not through `db`, whose closing would then write a stale log into the file.
            with closing(self.connect(write=False)) as reader, suppress(sqlite3.DatabaseError):
                self._is_current(self._version(reader))
            if not self._guard.expects(self.path.stat()):
                with self._locked(db):
                    pass
        version = self._version(db)
        is_current = self._is_current(version)
        if not version:
            self.path.chmod(0o600)
        db.run("PRAGMA synchronous = FULL")
        db.run("PRAGMA fullfsync = ON")  # macOS does not reach the disk without it
        db.run("PRAGMA temp_store = MEMORY")
        db.run("PRAGMA wal_autocheckpoint = 0")  # see `upkeep`
        db.run(f"PRAGMA journal_size_limit = {_WAL_BYTES}")
        if db.value("PRAGMA journal_mode") != "wal":
            with self._locked(db), self._guard.checkpointing():
                self._switch_to_wal(db)
        return is_current

    def _switch_to_wal(self, db: Db) -> None:
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                mode = db.value("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                # While another process reads the file, SQLite skips its own busy wait.
                if primary_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.005)
        if mode != "wal":
            raise self.unavailable("is on a file system that cannot hold a write-ahead log")

    def _version(self, db: Db) -> int:
        """It writes nothing, so a file that it refuses stays untouched."""
        ((application, version, tables),) = db.run(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        )
        if application != APPLICATION_ID and (application or version or tables):
            raise self.unavailable("was made by another program; choose another storage.path")
        return int(version)

    @contextmanager
    def _locked(self, db: Db) -> Iterator[None]:
        """Holds our own lock, once the main file is known to belong with its log."""
        with self._guard.locked():
            file = self.path.stat()
            # SQLite would go on committing to a file that nobody can open again.
            if not os.path.samestat(file, self._file):
                raise self.unavailable("was replaced while in use; restart the governor")
            if Expectation.exactly(file) != self._known:
                if not self._guard.expects(file):
                    self._accept_changed_file(db)
                self._known = Expectation.exactly(self.path.stat())
                self._guard.expect(self._known)
            yield

    def _accept_changed_file(self, db: Db) -> None:
        """Something else wrote it: another program's checkpoint, or a copy of a backup."""
        if self._log_size() and not self._is_sound():
            raise self.unavailable(_STALE_LOG)
        db.run("PRAGMA shrink_memory")  # drops the pages that it has cached
        if self._log_size():
            self._checkpoint(db, "TRUNCATE")

    def _is_sound(self) -> bool:
        from ...reports.verify import verify

        try:
            with closing(self.connect(write=False)) as db, db.reading():
                return verify(db).ok if self._is_current(self._version(db)) else not db.damage()
        except sqlite3.DatabaseError as error:
            if self.outage(error) in (None, _CORRUPT, _OUTAGES[sqlite3.SQLITE_NOTADB]):
                return False
            raise

    def _log_size(self) -> int:
        try:
            return self._log.stat().st_size
        except FileNotFoundError:
            return 0

    def upkeep(self, db: Db) -> None:
        """The commit after a whole checkpoint starts the log again, and cuts it to its limit."""
        if (size := self._log_size()) > _WAL_BYTES:
            with self._locked(db):
                # After a long read, do not wait for that commit.
                self._checkpoint(db, "TRUNCATE" if size > 2 * _WAL_BYTES else "PASSIVE")

    def _checkpoint(self, db: Db, mode: str) -> None:
        """It waits for no reader."""
        db.run("PRAGMA busy_timeout = 0")
        try:
            with self._guard.checkpointing():
                db.run(f"PRAGMA wal_checkpoint({mode})")
        finally:
            db.run(f"PRAGMA busy_timeout = {self._settings.lock_timeout_ms}")

    @contextmanager
    def replacing(self, label: str) -> Iterator[tuple[Db, str]]:
        make_private_directory(self.path.parent)
        aside = self.path.with_name(f"{self.path.name}.{label}")
        with closing(self._guard), self._guard.locked():
            self._refuse_if_in_use()
            with new_file(self.path) as db:
                with db.writing():
                    db.migrate(0)
                    yield db, str(aside)
                self._refuse_if_in_use()
                aside.mkdir(0o700)
                for suffix in ("", "-wal", "-shm", "-journal"):
                    with suppress(FileNotFoundError):
                        Path(f"{self.path}{suffix}").rename(aside / f"{self.path.name}{suffix}")
            self._guard.delete()

    def _refuse_if_in_use(self) -> None:
        if self.is_in_use():
            raise self.unavailable(IN_USE)

    def outage(self, error: Exception) -> str | None:
        if isinstance(error, OSError):
            return f"cannot be used: {error.strerror}"
        return _LOCKED if isinstance(error, LockTimeout) else _OUTAGES.get(primary_code(error))
