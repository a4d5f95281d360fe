"""The ledger in a file, for the processes of one machine."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ....protocol.config.settings import StorageSettings
from ....protocol.errors import GovernorError
from ... import files, migrate
from ..backend import Store
from ..sql import Db
from .owners import Owner, living


class SqliteStore(Store):
    faults = sqlite3.Error, OSError

    def __init__(self, path: Path, settings: StorageSettings, *, create: bool) -> None:
        super().__init__(settings, create=create)
        self.path, self.name = path, str(path)
        self._timeout = settings.lock_timeout_ms / 1000

    def connect(self, *, write: bool) -> Db:
        if self._create:
            self.made_directory |= not self.path.parent.exists()
            files.create_private_file(self.path)
        elif not self.path.exists():
            raise self._missing()
        # SQLite would open it for reading, and leave a read-only WAL behind for good.
        if not os.access(self.path, os.W_OK, effective_ids=os.access in os.supports_effective_ids):
            raise self.unavailable("is read-only")
        db = Db(files.connect(self.path, self._timeout))
        if not write:
            db.run("PRAGMA query_only = ON")
        return db

    def _version(self, db: Db) -> int:
        """It writes nothing, so a file that it refuses stays untouched."""
        ((application, version, tables),) = db.run(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        )
        if application != files.APPLICATION_ID and (application or version or tables):
            raise self.unavailable("was made by another program; choose another storage.path")
        self._check_version(version, len(migrate.MIGRATIONS))
        return int(version)

    @contextmanager
    def migrated(self, db: Db) -> Iterator[None]:
        if not self._version(db):
            self.path.chmod(0o600)
        self._file = self.path.stat()
        files.make_durable(db, self.path, self._timeout)
        with db.transaction():
            if (version := self._version(db)) < len(migrate.MIGRATIONS):
                if version:  # from another connection, since this one is in a write transaction
                    with closing(Db(files.connect(self.path, 0))) as source:
                        target = self.path.with_name(f"{self.path.name}.v{version}.backup")
                        files.write_whole(target, lambda part: self.back_up(source, part))
                for statement in migrate.statements(version):
                    db.run(statement)
                db.run(f"PRAGMA application_id = {files.APPLICATION_ID}")
                db.run(f"PRAGMA user_version = {len(migrate.MIGRATIONS)}")
            yield

    def join(self, db: Db) -> None:
        self._owner = Owner(self.path)
        self.owner = self._owner.id

    @contextmanager
    def committing(self, db: Db, *, alone: bool) -> Iterator[None]:
        # SQLite would go on committing to a file that nobody can open again.
        if not os.path.samestat(self.path.stat(), self._file):
            raise self.unavailable("was replaced while in use; restart the governor")
        with db.transaction():
            yield

    def is_alive(self, db: Db, owner: str) -> bool:
        return self._owner.is_alive(owner)

    def is_in_use(self) -> bool:
        return bool(living(self.path))

    def leave(self, db: Db) -> None:
        self._owner.close()

    def back_up(self, db: Db, target: Path) -> None:
        with closing(files.connect(target, 0)) as copy:
            db.connection.backup(copy)

    def explain(self, error: Exception) -> GovernorError:
        return files.explain_fault(self.path, error)
