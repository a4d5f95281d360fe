"""Numbered migrations, in SQLite's dialect. They apply in one transaction, or not at all."""

import re
import sqlite3
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

MIGRATIONS = [
    script.read_text("utf-8")
    for script in sorted((files(__package__) / "migrations").iterdir(), key=lambda file: file.name)
    if script.name.endswith(".sql")
]


def statements(version: int) -> Iterator[str]:
    """Those that follow a version. `executescript` would commit the open transaction first."""
    statement = ""
    for line in "".join(MIGRATIONS[version:]).splitlines(keepends=True):
        statement += re.sub("--.*", "", line)
        if sqlite3.complete_statement(statement):
            yield statement.strip()
            statement = ""


@cache
def tables() -> dict[str, dict[str, str]]:
    """The newest schema: each table's stored columns, with their types."""
    db = sqlite3.connect(":memory:")
    db.executescript("".join(MIGRATIONS))
    found: dict[str, dict[str, str]] = {}
    for table, column, kind in db.execute(
        "SELECT t.name, c.name, c.type FROM sqlite_master t, pragma_table_info(t.name) c"
        " WHERE t.type = 'table' ORDER BY t.rowid, cid"
    ):
        found.setdefault(table, {})[column] = kind
    db.close()
    return found
