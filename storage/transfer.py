"""Copying a whole ledger from one database to another."""

from collections.abc import Callable
from contextlib import closing
from itertools import islice

from ..protocol.errors import Code, GovernorError
from . import migrate
from .backends.backend import Store
from .backends.sql import Bulk, Db
from .backends.sqlite import SqliteStore
from .reports.verify import Verification, verify

Progress = Callable[[int, int], None]
"""Rows copied, and rows in all."""


def _counts(db: Db) -> dict[str, int]:
    return {table: db.value(f"SELECT count(*) FROM {table}") for table in migrate.tables()}


def copy(source: Db, target: Db, progress: Progress = lambda done, total: None) -> None:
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


def move(source: SqliteStore, target: Store, progress: Progress) -> Verification:
    """Into an empty ledger, which keeps nothing unless the copy is whole and sound."""
    with (
        source.explaining(),
        target.explaining(),
        closing(source.connect(write=True)) as old,
        source.migrated(old),
    ):
        if source.is_in_use():
            raise source.unavailable("is in use; stop its governors, or their charges are missed")
        with closing(target.connect(write=True)) as new, target.migrated(new):
            if new.value("SELECT config_revision FROM ledger"):
                why = f"there is a ledger {target.name} already; name an empty database"
                raise GovernorError(Code.CONFIG_INVALID, why)
            copy(old, new, progress)
            report = verify(new)
            if not report.ok or _counts(new) != _counts(old):
                why = report.differences[0] if report.differences else "rows are missing"
                raise target.unavailable(f"was not made, since the copy does not verify: {why}")
    return report
