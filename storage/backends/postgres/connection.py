"""A connection to PostgreSQL that the ledger's queries cannot tell from one to SQLite."""

import math
import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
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

_LEDGER_LOCK, _HOUSE_LOCK = 0x4C4C4D47_0001, 0x4C4C4D47_0002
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
    shared = True

    def __init__(self, connect: Callable[[], psycopg.Connection[Any]], set_up: str) -> None:
        self._connect, self._set_up, self._cursors = connect, set_up, count()
        self._asked_at = math.inf  # of the statement that awaits its answer
        self._open()

    def _open(self) -> None:
        self._server = self._connect()
        self._server.adapters.register_loader("numeric", _Number)
        self._server.adapters.register_loader("json", TextLoader)
        try:
            self._execute(self._set_up)
        except BaseException:
            self._server.close()
            raise

    def _execute(self, sql: str, parameters: Sequence[object] = ()) -> psycopg.Cursor[Any]:
        self._asked_at = monotonic()
        try:
            return psycopg.RawCursor(self._server).execute(sql, parameters or None)
        finally:
            self._asked_at = math.inf

    def give_up(self, after: float) -> None:
        if monotonic() - self._asked_at > after:
            with (
                suppress(OSError, psycopg.Error),
                socket.socket(fileno=socket.dup(self._server.fileno())) as line,
            ):
                line.shutdown(socket.SHUT_RDWR)

    def _rows(self, sql: str, parameters: Sequence[object]) -> list[Any]:
        cursor = self._execute(sql, parameters)
        return cursor.fetchall() if cursor.description else []

    def run(self, sql: str, *parameters: object) -> list[Any]:
        return self._rows(dialect.query(sql), parameters)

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
        return self._rows(dialect.bulk(statement, rows), [text])

    def lock(self, keys: Iterable[str]) -> None:
        self.bulk(_LOCK, [(key,) for key in set(keys)])

    def may_keep_house(self, *, wait: bool = False) -> bool:
        function = "pg_advisory_xact_lock" if wait else "pg_try_advisory_xact_lock"
        return self.value(f"SELECT {function}({_HOUSE_LOCK})") is not False

    def damage(self) -> list[str]:
        return []

    def renumber(self, table: str) -> None:
        self.run(f"SELECT setval('{table}_id_seq', max(id)) FROM {table}")

    def begin(self, script: str) -> None:
        """A connection that was lost while idle is made again, since nothing is in doubt."""
        if not self._server.closed:
            try:
                self._execute(script)
                return
            except psycopg.Error:
                if not self._server.closed:
                    raise
        self._server.close()
        self._open()
        self._execute(script)

    @contextmanager
    def transaction(
        self, *, write: bool = True, alone: bool = True, first: str = ""
    ) -> Iterator[None]:
        lock = f"SELECT pg_advisory_xact_lock{'' if alone else '_shared'}({_LEDGER_LOCK})"
        mode = f"READ COMMITTED; {lock}" if write else "REPEATABLE READ READ ONLY"
        try:
            self.begin(f"BEGIN ISOLATION LEVEL {mode}; {first}")
            yield
            self._execute("COMMIT")
        except BaseException:
            with suppress(psycopg.Error):
                self._execute("ROLLBACK")
            raise

    @property
    def is_lost(self) -> bool:
        return self._server.closed

    def interrupt(self) -> None:
        if self._server.info.transaction_status == psycopg.pq.TransactionStatus.ACTIVE:
            with suppress(psycopg.Error):
                self._server.cancel_safe(timeout=1)

    def close(self) -> None:
        self._server.close()


def _as_json(value: object) -> object:
    """Bytes, or a named tuple."""
    return f"\\x{value.hex()}" if isinstance(value, bytes) else list(value)  # type: ignore[call-overload]
