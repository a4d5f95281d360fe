"""A connection to PostgreSQL that the ledger's queries cannot tell from one to SQLite."""

import math
import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from time import monotonic
from typing import Any

import orjson
import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.types.string import TextLoader

from ..sql import Bulk, Db, Row
from . import dialect

LONG_SECONDS = 900.0  # for one statement of a report or a migration

_LEDGER_LOCK, _TOTALS_LOCK = 0x4C4C4D47_0001, 0x4C4C4D47_0002
# Locks the rows that exist, and those that it inserts, without writing to the former.
_LOCK = Bulk(
    "key",
    'INSERT INTO locks SELECT key FROM batch ORDER BY key COLLATE "C"'
    " ON CONFLICT (key) DO UPDATE SET key = excluded.key WHERE false",
)


class _Number(Loader):
    def load(self, data: Buffer) -> int | float:
        whole, _, fraction = bytes(data).partition(b".")
        return float(bytes(data)) if fraction.strip(b"0") else int(whole)


class PostgresDb(Db):
    """It connects when a transaction begins, and again if the connection has been lost.

    It keeps no state on the server between transactions, so a pooler may come between.
    """

    concurrent = True

    def __init__(
        self, dial: Callable[[], psycopg.Connection[Any]], set_up: str, patience: float
    ) -> None:
        """`set_up` begins each transaction. `patience` is the seconds that an answer may take."""
        self._dial, self._set_up, self._cursors = dial, set_up, count()
        self._usual_patience = self._patience = patience
        self._server: psycopg.Connection[Any] | None = None
        self.deadline = math.inf
        """When the statement that awaits its answer should be given up."""

    def _execute(self, sql: str, parameters: Sequence[object] = ()) -> psycopg.Cursor[Any]:
        assert self._server is not None, "statements run in transactions"
        self.deadline = monotonic() + self._patience
        try:
            return psycopg.RawCursor(self._server).execute(sql, parameters or None)
        finally:
            self.deadline = math.inf

    def _cursor(self, sql: str, parameters: Sequence[object]) -> Any:
        return self._execute(dialect.query(sql), parameters)

    def stream(self, sql: str, *parameters: object) -> Iterator[Any]:
        name = f"stream{next(self._cursors)}"  # it ends with the transaction
        self.run(f"DECLARE {name} CURSOR FOR {sql}", *parameters)
        while rows := self.run(f"FETCH 2000 FROM {name}"):
            yield from rows

    def bulk(self, statement: Bulk, rows: Sequence[Row]) -> list[Any]:
        if not rows:
            return []
        text = orjson.dumps(rows, default=_as_json).decode()
        cursor = self._execute(dialect.bulk(statement, rows), [text])
        return cursor.fetchall() if cursor.description else []

    def lock(self, keys: Iterable[str]) -> None:
        self.bulk(_LOCK, [(key,) for key in set(keys)])

    def lock_totals(self, *, wait: bool = False) -> bool:
        function = "pg_advisory_xact_lock" if wait else "pg_try_advisory_xact_lock"
        return self.value(f"SELECT {function}({_TOTALS_LOCK})") is not False

    def damage(self) -> list[str]:
        return []

    def renumber(self, table: str) -> None:
        self.run(f"SELECT setval('{table}_id_seq', max(id)) FROM {table}")

    def reading(self, *, brief: bool = True) -> AbstractContextManager[None]:
        return self._transaction("REPEATABLE READ READ ONLY", "", brief)

    def writing(
        self, *, exclusive: bool, first: str = "", brief: bool = True
    ) -> AbstractContextManager[None]:
        """`first` is a statement to send along with the BEGIN."""
        lock = f"SELECT pg_advisory_xact_lock{'' if exclusive else '_shared'}({_LEDGER_LOCK})"
        return self._transaction("READ COMMITTED", f"{lock}; {first}", brief)

    @contextmanager
    def _transaction(self, mode: str, first: str, brief: bool) -> Iterator[None]:
        try:
            self._begin(f"BEGIN ISOLATION LEVEL {mode}; {self._set_up}; {first}")
            self._patience = self._patience if brief else LONG_SECONDS
            yield
            self._execute("COMMIT")
        except BaseException as error:
            if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
                self.close()  # a standby: the address may lead to the primary next time
            elif not self.is_lost:
                with suppress(psycopg.Error):
                    self._execute("ROLLBACK")
            raise
        finally:
            self._patience = self._usual_patience

    def _begin(self, script: str) -> None:
        """A connection that was lost while idle is made again, since nothing is in doubt."""
        if not self.is_lost:
            try:
                self._execute(script)
                return
            except psycopg.Error:
                if not self.is_lost:
                    raise
        self.close()
        self._server = self._dial()
        self._server.adapters.register_loader("numeric", _Number)
        self._server.adapters.register_loader("json", TextLoader)
        self._execute(script)

    @property
    def is_lost(self) -> bool:
        return self._server is None or self._server.closed

    def hang_up(self) -> None:
        """From any thread. The statement that is waiting fails at once."""
        if (server := self._server) is not None:
            with (
                suppress(OSError, psycopg.Error),
                socket.socket(fileno=socket.dup(server.fileno())) as line,
            ):
                line.shutdown(socket.SHUT_RDWR)

    def interrupt(self) -> None:
        if self._server is not None and self.deadline < math.inf:
            with suppress(psycopg.Error):
                self._server.cancel_safe(timeout=0.5)
        self.hang_up()

    def close(self) -> None:
        if self._server is not None:
            self._server.close()


def _as_json(value: object) -> object:
    """Bytes, or a named tuple."""
    return f"\\x{value.hex()}" if isinstance(value, bytes) else list(value)  # type: ignore[call-overload]
