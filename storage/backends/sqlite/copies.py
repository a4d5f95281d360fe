"""Writing a new SQLite file, so that a part of one is never taken for the whole."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ...files import create_private_file
from .connection import SqliteDb


@contextmanager
def new_file(target: Path) -> Iterator[SqliteDb]:
    """An empty database, which gets its name only if the block ends well."""
    part = target.with_name(f"{target.name}.part")
    try:
        part.unlink(missing_ok=True)  # a killed process's
        create_private_file(part)
        with closing(SqliteDb(part, write=True)) as db:
            yield db
        part.replace(target)
    finally:
        with suppress(OSError):
            part.unlink()
