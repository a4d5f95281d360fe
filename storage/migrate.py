"""Numbered migrations. They apply in one transaction, or not at all."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from importlib.resources import files
from pathlib import Path

from .files import APPLICATION_ID, back_up, connect, unavailable
from .sql import Db

MIGRATIONS = [
    script.read_text("utf-8")
    for script in sorted((files(__package__) / "migrations").iterdir(), key=lambda file: file.name)
]


def stored_version(db: Db, path: Path) -> int:
    """The schema version. It writes nothing, so a file that it refuses stays untouched."""
    ((application, version, tables),) = db.run(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    )
    if application != APPLICATION_ID and (application or version or tables):
        raise unavailable(path, "was made by another program; choose another storage.path")
    if version > len(MIGRATIONS):
        raise unavailable(
            path, f"has schema version {version}, from a later llm-governor; upgrade the package"
        )
    return int(version)


def migrate(db: Db, path: Path) -> None:
    """Call this inside a write transaction, so that processes that start together migrate once."""
    version = stored_version(db, path)
    if version == len(MIGRATIONS):
        return
    if version:
        with closing(connect(path, 0)) as source:  # this connection is in a write transaction
            back_up(Db(source), path.with_name(f"{path.name}.v{version}.backup"))
    for script in MIGRATIONS[version:]:
        for statement in _statements(script):
            db.run(statement)
    db.run(f"PRAGMA application_id = {APPLICATION_ID}")
    db.run(f"PRAGMA user_version = {len(MIGRATIONS)}")


def _statements(script: str) -> Iterator[str]:
    """`executescript` would commit the open transaction first."""
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
