"""A connection as the tables and reports see it. Their SQL is written once, in SQLite's dialect."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import orjson
from attrs import frozen

Row = Sequence[Any]


def gathered(rows: str | None) -> list[Any]:
    """What `json_group_array` made. Of no rows, PostgreSQL makes NULL."""
    found: list[Any] = orjson.loads(rows or "[]")
    return found


@frozen(eq=False)
class Bulk:
    """A statement over many rows, which it reads from a table named `batch`."""

    columns: str
    statement: str


class Db(ABC):
    """Its methods block. Only `interrupt` may be called from another thread."""

    concurrent: bool
    """Whether write transactions run side by side, and so need locks."""

    @abstractmethod
    def _cursor(self, sql: str, parameters: Sequence[object]) -> Any: ...

    def run(self, sql: str, *parameters: object) -> list[Any]:
        cursor = self._cursor(sql, parameters)
        return cursor.fetchall() if cursor.description else []

    def value(self, sql: str, *parameters: object) -> Any:
        rows = self.run(sql, *parameters)
        return rows[0][0] if rows else None

    def records(self, sql: str, *parameters: object) -> list[dict[str, Any]]:
        cursor = self._cursor(sql, parameters)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor]

    def scan(self, table: str, columns: str) -> Iterator[Any]:
        """Every row in order, fetched a page at a time as JSON."""
        page = (
            f"SELECT max(id), json_group_array(json_array({columns}))"
            f" FROM (SELECT * FROM {table} WHERE id > ? ORDER BY id LIMIT 500) page"
        )
        last = 0
        while last is not None:
            ((last, rows),) = self.run(page, last)
            yield from gathered(rows)

    @abstractmethod
    def stream(self, sql: str, *parameters: object) -> Iterator[Any]:
        """As `run`, without holding all of the rows at once."""

    @abstractmethod
    def bulk(self, statement: Bulk, rows: Sequence[Row]) -> list[Any]: ...

    @abstractmethod
    def reading(self, *, brief: bool = True) -> AbstractContextManager[None]:
        """A transaction on one snapshot. Unless it is `brief`, a statement may take minutes."""

    @abstractmethod
    def lock(self, keys: Iterable[str]) -> None:
        """Until the transaction ends, and in the same order on every host."""

    @abstractmethod
    def lock_totals(self, *, wait: bool = False) -> bool:
        """One transaction at a time folds the daily totals, or prunes. Says if this one may."""

    @abstractmethod
    def damage(self) -> list[str]:
        """What the database's own check finds wrong."""

    @abstractmethod
    def renumber(self, table: str) -> None:
        """Make new ids follow those that were copied in."""

    @abstractmethod
    def interrupt(self) -> None:
        """End the statement that is running."""

    @abstractmethod
    def close(self) -> None: ...
