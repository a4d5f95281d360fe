"""The ledger on a PostgreSQL server, for many hosts."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any, cast

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ....protocol.config.settings import StorageSettings
from ....protocol.errors import Code, GovernorError
from ... import migrate
from ..backend import IN_USE, Backend, CommitInDoubt
from ..sql import Db
from . import dialect
from .connection import PostgresDb

# A peer that has vanished is noticed in about ten seconds. The URL may say otherwise.
_NETWORK = {
    "connect_timeout": 5,
    "keepalives_idle": 4,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
    "application_name": "llm-governor",
    "target_session_attrs": "read-write",  # not a standby, even for reading: it may lag
}
# The queries are written for SQLite's planner, which only loops over indexes.
_SETTINGS = {
    "search_path": dialect.SCHEMA,
    "jit": "off",
    "enable_seqscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "extra_float_digits": "1",
}
_DURABLE = (
    "CASE WHEN current_setting('synchronous_commit') = 'off'"
    " THEN set_config('synchronous_commit', 'on', true) END"
)
_OUTAGES = {
    "55P03": "is locked by another program",
    "25006": "is read-only",
    "53100": "cannot grow: the disk is full",
    "42501": "refused: this role lacks a privilege, such as CREATE on the database",
    "42P07": f"has another program's tables in the schema {dialect.SCHEMA}",
    "57014": "cancelled a statement",
}
# A failure to connect has no code, and its text may quote a part of a mistyped password.
_REFUSALS = {
    "password": "refused the user or the password",
    "does not exist": "has no such database or user",
    "pg_hba": "does not admit this host",
    "too many": "has no connection to spare",
    "read-only": "is read-only; the address may lead to a standby",
    "statement pooling": "is behind a pooler in statement mode; use transaction or session mode",
}
_UNREACHABLE = "cannot be reached; check the server, and the host and port in the URL"


class PostgresBackend(Backend):
    faults = (psycopg.Error,)

    def __init__(self, url: str, name: str, settings: StorageSettings, *, create: bool) -> None:
        super().__init__(name, settings, create=create)
        self.heartbeat = settings.lease_ms / 4000
        self._patience = settings.lock_timeout_ms / 1000 + self.heartbeat
        self._lease = f"interval '{settings.lease_ms} ms'"
        self._owner = ""
        self._connections: list[PostgresDb] = []
        self._left = threading.Event()
        with suppress(psycopg.Error, ValueError):
            self._options: dict[str, Any] = _NETWORK | conninfo_to_dict(url)
            return
        why = "the PostgreSQL URL is not valid; percent-encode any @, / or % in its password"
        raise GovernorError(Code.CONFIG_INVALID, why)

    def connect(self, *, write: bool) -> PostgresDb:
        options: dict[str, Any] = self._options | {"client_encoding": "utf8"}
        # Plans are not kept, since one that was made for an empty table is ruinous on a full one.
        dial = partial(psycopg.connect, **options, autocommit=True, prepare_threshold=None)
        settings = _SETTINGS | {"lock_timeout": self._settings.lock_timeout_ms or 1}
        if write:  # so that a host that freezes in a commit does not keep its locks
            settings["idle_in_transaction_session_timeout"] = self._settings.lease_ms
        calls = (f"set_config('{name}', '{value}', true)" for name, value in settings.items())
        db = PostgresDb(dial, f"SELECT {', '.join(calls)}, {_DURABLE}", self._patience)
        if not self._connections:
            threading.Thread(target=self._watch, name="llm-governor-watch", daemon=True).start()
        self._connections.append(db)
        return db

    def _watch(self) -> None:
        """A frozen server or pooler keeps its TCP connections up, and would hang every caller.

        A report may be slow for good reason, so it is given up along with any other connection.
        """
        while not self._left.wait(min(0.5, self._patience / 10)):
            if any(db.deadline < time.monotonic() for db in self._connections):
                for db in self._connections:
                    db.hang_up()

    def _version(self, db: Db) -> int:
        exists = db.value(
            "SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = 'schema_version'",
            dialect.SCHEMA,
        )
        return int(db.value("SELECT version FROM schema_version")) if exists else 0

    def join(self, db: Db, owner: str) -> None:
        with db.reading():
            is_current = self._is_current(self._version(db))
        if not is_current:
            with self.migrating(db):
                pass
        self._owner = owner

    def leave(self, db: Db) -> None:
        server = cast(PostgresDb, db)
        if self._owner and not server.is_lost:  # or else the lease runs out
            with suppress(psycopg.Error), server.writing(exclusive=False):
                db.run(
                    "DELETE FROM owners WHERE id = ? OR alive_until < now() - interval '1 day'",
                    self._owner,
                )
        self._left.set()
        db.close()

    def is_alive(self, db: Db, owner: str) -> bool:
        return owner == self._owner or owner in self._living(db)

    def _living(self, db: Db) -> list[str]:
        """After a restart of the server, every host has a whole lease in which to come back."""
        rows = db.run(
            "SELECT id FROM owners WHERE clock_timestamp() <"
            f" greatest(alive_until, pg_postmaster_start_time() + {self._lease})"
        )
        return [owner for (owner,) in rows]

    @contextmanager
    def migrating(self, db: Db) -> Iterator[None]:
        with cast(PostgresDb, db).writing(exclusive=True, brief=False):
            self._migrate(db)
            yield

    def _migrate(self, db: Db) -> None:
        if not self._is_current(version := self._version(db)):
            if not version:
                db.run(dialect.SUPPORT)
            for statement in migrate.statements(version):
                db.run(dialect.definition(statement))
            db.run("UPDATE schema_version SET version = ?", len(migrate.MIGRATIONS))

    @contextmanager
    def replacing(self, label: str) -> Iterator[tuple[Db, str]]:
        aside = f"{dialect.SCHEMA}_{label}".replace("-", "_")
        with closing(self.connect(write=True)) as db, db.writing(exclusive=True, brief=False):
            if self._version(db):
                if self._living(db):
                    raise self.unavailable(f"{IN_USE}, and wait for a killed one's lease to end")
                db.run(f"ALTER SCHEMA {dialect.SCHEMA} RENAME TO {aside}")
            self._migrate(db)
            yield db, f"the schema {aside}"
        self._left.set()

    @contextmanager
    def committing(self, db: Db, *, exclusive: bool) -> Iterator[None]:
        """Each commit renews the lease, and leaves a mark by which to learn if it took place."""
        server, mark, is_whole = cast(PostgresDb, db), secrets.token_hex(8), False
        renew = (
            f"INSERT INTO owners VALUES ('{self._owner}', clock_timestamp() + {self._lease},"
            f" '{mark}') ON CONFLICT (id) DO UPDATE"
            " SET alive_until = excluded.alive_until, last_commit = excluded.last_commit"
        )
        try:
            with server.writing(exclusive=exclusive, first=renew):
                yield
                is_whole = True
        except psycopg.Error:
            if not (is_whole and server.is_lost and self._last_commit(server) == mark):
                raise

    def _last_commit(self, db: PostgresDb) -> str:
        deadline = time.monotonic() + self._settings.lock_timeout_ms / 1000
        while True:
            # The row's lock makes this wait for the commit in doubt, if that is still running.
            with suppress(psycopg.Error), db.writing(exclusive=False):
                query = "SELECT last_commit FROM owners WHERE id = ? FOR UPDATE"
                return str(db.value(query, self._owner))
            if time.monotonic() > deadline:
                raise CommitInDoubt(self.name)
            time.sleep(0.05)

    def outage(self, error: Exception) -> str | None:
        state = getattr(error, "sqlstate", None)
        is_lost = state is None and isinstance(error, psycopg.OperationalError)
        if is_lost or (state or "").startswith(("08", "57P", "25P03")):
            return next((why for key, why in _REFUSALS.items() if key in str(error)), _UNREACHABLE)
        return _OUTAGES.get(state or "")
