"""A connection to a SQLite file."""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from ... import migrate
from ..sql import Bulk, Db, Row

APPLICATION_ID = 0x4C4C4D47  # "LLMG"

_MAX_ROWS = 128
_NULL = float("nan")  # SQLite stores it as NULL, and Python binds it ten times faster than None


def primary_code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


@cache
def _over_values(bulk: Bulk, rows: int) -> str:
    """The statement over that many rows of parameters. A last one says how many are real."""
    # A failure rolls back the whole transaction, so SQLite need not journal each statement.
    statement = re.sub("^(INSERT|UPDATE) ", r"\1 OR FAIL ", bulk.statement)
    marks = f"({', '.join('?' for _ in bulk.columns.split(','))})"
    values = f"SELECT * FROM (VALUES {', '.join([marks] * rows)}) LIMIT ?"
    return f"WITH batch({bulk.columns}) AS ({values}) {statement}"


class SqliteDb(Db):
    concurrent = False

    def __init__(self, path: Path, *, write: bool, timeout: float = 0) -> None:
        """Without `write`, not even closing it changes the file."""
        self._connection = sqlite3.connect(
            f"{path.as_uri()}?mode={'rw' if write else 'ro'}",
            uri=True,
            timeout=timeout,
            isolation_level=None,
            cached_statements=256,
        )

    def _cursor(self, sql: str, parameters: Sequence[object]) -> Any:
        return self._connection.execute(sql, parameters)

    def stream(self, sql: str, *parameters: object) -> Iterator[Any]:
        yield from self._cursor(sql, parameters)

    def bulk(self, statement: Bulk, rows: Sequence[Row]) -> list[Any]:
        found: list[Any] = []
        for start in range(0, len(rows), _MAX_ROWS):
            chunk = rows[start : start + _MAX_ROWS]
            # Padded to a power of two, so that a few prepared statements serve every batch.
            size = 1 << (len(chunk) - 1).bit_length()
            cells = [_NULL if cell is None else cell for row in chunk for cell in row]
            cells += [0] * (len(chunk[0]) * (size - len(chunk)))
            cells.append(len(chunk))
            found += self._cursor(_over_values(statement, size), cells)
        return found

    def reading(self, *, brief: bool = True) -> AbstractContextManager[None]:
        return self._transaction("BEGIN")

    def writing(self) -> AbstractContextManager[None]:
        return self._transaction("BEGIN IMMEDIATE")

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[None]:
        self._connection.execute(begin)
        try:
            yield
            self._connection.execute("COMMIT")
        except BaseException:
            self._connection.rollback()
            raise

    def migrate(self, version: int) -> None:
        for statement in migrate.statements(version):
            self.run(statement)
        self.run(f"PRAGMA application_id = {APPLICATION_ID}")
        self.run(f"PRAGMA user_version = {len(migrate.MIGRATIONS)}")

    def copy_to(self, target: "SqliteDb") -> None:
        self._connection.backup(target._connection)

    def lock(self, keys: Iterable[str]) -> None:
        pass  # a write transaction has the whole file

    def lock_totals(self, *, wait: bool = False) -> bool:
        return True

    def damage(self) -> list[str]:
        return [text for (text,) in self.run("PRAGMA integrity_check") if text != "ok"]

    def renumber(self, table: str) -> None:
        pass

    def interrupt(self) -> None:
        with suppress(sqlite3.ProgrammingError):  # it is closed
            self._connection.interrupt()

    def close(self) -> None:
        self._connection.close()
