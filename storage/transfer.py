"""Copying a whole ledger: backups, restores, and the move from SQLite to PostgreSQL."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

from ..protocol.config.settings import StorageSettings
from ..protocol.errors import Code, GovernorError
from . import migrate
from .backends.backend import IN_USE, Backend
from .backends.sql import Bulk, Db
from .backends.sqlite import SqliteBackend
from .backends.sqlite.connection import SqliteDb
from .backends.sqlite.copies import new_file
from .query import query
from .reports.verify import Verification, verify

Progress = Callable[[int, int], None]
"""Rows copied, and rows in all."""


@query
def back_up(db: Db, path: str) -> None:
    """Write the ledger as a new SQLite file."""
    target = SqliteBackend(Path(path), StorageSettings(), create=True)
    with target.explaining(), new_file(target.path) as backup:
        if isinstance(db, SqliteDb):
            db.copy_to(backup)
        else:
            with backup.writing():
                backup.migrate(0)
                _copy(db, backup)


def move(source: SqliteBackend, target: Backend, progress: Progress) -> Verification:
    """Into an empty ledger, which keeps nothing unless the copy is whole and sound."""
    with source.explaining(), target.explaining(), _migrated(source) as old:
        if source.is_in_use():
            raise source.unavailable(f"{IN_USE}, or their charges are missed")
        with _migrated(target) as new:
            if new.value("SELECT config_revision FROM ledger"):
                why = f"there is a ledger {target.name} already; name an empty database"
                raise GovernorError(Code.CONFIG_INVALID, why)
            return _copy_and_verify(old, new, target, progress)


def restore(backup: Path, target: Backend, progress: Progress) -> tuple[Verification, str]:
    """Put a backup in the ledger's place. Also returns where the old ledger is kept."""
    label = f"before-restore-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"
    with (
        target.explaining(),
        target.replacing(label) as (new, aside),
        _read_backup(backup) as old,
    ):
        return _copy_and_verify(old, new, target, progress), aside


@contextmanager
def _migrated(backend: Backend) -> Iterator[Db]:
    db = backend.connect(write=True)
    try:
        with backend.migrating(db):
            yield db
    finally:
        backend.leave(db)


@contextmanager
def _read_backup(backup: Path) -> Iterator[Db]:
    """Through a copy, so that an older schema can be migrated and the backup stays as it is."""
    with tempfile.TemporaryDirectory() as folder:
        source = SqliteBackend(Path(folder, backup.name), StorageSettings(), create=False)
        source.name = str(backup)
        with source.explaining():
            shutil.copyfile(backup, source.path)
            with suppress(FileNotFoundError):
                shutil.copyfile(f"{backup}-wal", f"{source.path}-wal")
            with _migrated(source) as db:
                if damage := db.damage():
                    raise source.unavailable(f"is damaged: {damage[0]}")
                yield db


def _copy_and_verify(old: Db, new: Db, target: Backend, progress: Progress) -> Verification:
    _copy(old, new, progress)
    report = verify(new)
    if not report.ok or _counts(new) != _counts(old):
        why = report.differences[0] if report.differences else "rows are missing"
        raise target.unavailable(f"is left as it was, since the copy does not verify: {why}")
    return report


def _counts(db: Db) -> dict[str, int]:
    return {table: db.value(f"SELECT count(*) FROM {table}") for table in migrate.tables()}


def _copy(source: Db, target: Db, progress: Progress = lambda done, total: None) -> None:
    """In the schema's order, so that `unrolled` is replaced after its trigger has filled it."""
    done, total = 0, sum(_counts(source).values())
    for table, columns in migrate.tables().items():
        names = ", ".join(columns)
        insert = Bulk(names, f"INSERT INTO {table} ({names}) SELECT * FROM batch")
        target.run(f"DELETE FROM {table}")
        rows = source.stream(f"SELECT {names} FROM {table}")
        while page := list(islice(rows, 2000)):
            target.bulk(insert, page)
            progress(done := done + len(page), total)
        if columns.get("id") == "INTEGER" and table != "unrolled":
            target.renumber(table)
