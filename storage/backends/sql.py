"""A connection as the transactions see it: synchronous, and on the storage thread."""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import orjson

Row = Sequence[Any]

_MAX_ROWS = 128
_NULL = float("nan")  # SQLite stores it as NULL, and Python binds it ten times faster than None


def gathered(rows: str | None) -> list[Any]:
    """What `json_group_array` made. Of no rows, PostgreSQL makes NULL."""
    found: list[Any] = orjson.loads(rows or "[]")
    return found


class Bulk:
    """A statement over many rows, which it reads from a table named `batch`.

    `executemany` gives up the GIL for each row, and in a busy host it then waits a whole turn
    to get it back. A list of values costs that once. Its length is padded to a power of two,
    so that a few prepared statements serve every batch.
    """

    def __init__(self, columns: str, statement: str) -> None:
        self.columns, self.statement = columns, statement
        # A failure rolls back the whole transaction, so SQLite need not journal each statement.
        statement = re.sub("^(INSERT|UPDATE) ", r"\1 OR FAIL ", statement)
        width = columns.count(",") + 1
        marks = f"({', '.join('?' * width)})"
        self._by_length: list[tuple[str, list[int]]] = [("", [])]
        size, sql = 0, ""
        for length in range(1, _MAX_ROWS + 1):
            if length > size:
                size = 2 * size or 1
                values = f"SELECT * FROM (VALUES {', '.join([marks] * size)}) LIMIT ?"
                sql = f"WITH batch({columns}) AS ({values}) {statement}"
            self._by_length.append((sql, [0] * (width * (size - length)) + [length]))

    def chunks(self, rows: Sequence[Row]) -> Iterator[tuple[str, list[Any]]]:
        for start in range(0, len(rows), _MAX_ROWS):
            chunk = rows[start : start + _MAX_ROWS]
            sql, padding = self._by_length[len(chunk)]
            yield sql, [_NULL if v is None else v for row in chunk for v in row] + padding


class Db:
    """On SQLite, where a write transaction has the whole ledger to itself."""

    shared = False  # whether write transactions run side by side, and so need locks

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    def run(self, sql: str, *parameters: object) -> list[Any]:
        return self.connection.execute(sql, parameters).fetchall()

    def value(self, sql: str, *parameters: object) -> Any:
        rows = self.run(sql, *parameters)
        return rows[0][0] if rows else None

    def _cursor(self, sql: str, parameters: Sequence[object]) -> Any:
        return self.connection.execute(sql, parameters)

    def stream(self, sql: str, *parameters: object) -> Iterator[Any]:
        yield from self._cursor(sql, parameters)

    def scan(self, table: str, columns: str) -> Iterator[Any]:
        """Every row, a page at a time. Fetching rows singly would give up the GIL for each."""
        page = (
            f"SELECT max(id), json_group_array(json_array({columns}))"
            f" FROM (SELECT * FROM {table} WHERE id > ? ORDER BY id LIMIT 500) page"
        )
        last = 0
        while last is not None:
            ((last, rows),) = self.run(page, last)
            yield from gathered(rows)

    def records(self, sql: str, *parameters: object) -> list[dict[str, Any]]:
        cursor = self._cursor(sql, parameters)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor]

    def bulk(self, statement: Bulk, rows: Sequence[Row]) -> list[Any]:
        found: list[Any] = []
        for sql, parameters in statement.chunks(rows):
            found += self.connection.execute(sql, parameters)
        return found

    def lock(self, keys: Iterable[str]) -> None:
        """Until the transaction ends, and in the same order on every host."""

    def may_keep_house(self, *, wait: bool = False) -> bool:
        """One transaction at a time folds the daily totals, or prunes."""
        return True

    def damage(self) -> list[str]:
        return [text for (text,) in self.run("PRAGMA quick_check") if text != "ok"]

    def renumber(self, table: str) -> None:
        """Make new ids follow those that were copied in."""

    def give_up(self, after: float) -> None:
        """From any thread: drop the connection, if an answer is this many seconds late."""

    def interrupt(self) -> None:
        self.connection.interrupt()

    def close(self) -> None:
        self.connection.close()

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[None]:
        self.connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        try:
            yield
            self.connection.execute("COMMIT")
        except BaseException:
            self.connection.rollback()
            raise
