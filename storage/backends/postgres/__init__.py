"""The ledger on a PostgreSQL server, for many hosts."""

import secrets
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ....protocol.config.settings import StorageSettings
from ....protocol.errors import Code, GovernorError
from ... import migrate, transfer
from ..backend import Store
from ..sql import Db
from ..sqlite import SqliteStore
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
}
# The queries are written for SQLite's planner, which only loops over indexes.
_SESSION = (
    f"SET search_path = {dialect.SCHEMA}; SET jit = off; SET enable_seqscan = off;"
    " SET enable_hashjoin = off; SET enable_mergejoin = off; SET extra_float_digits = 1;"
    " SELECT set_config('synchronous_commit', 'on', false)"
    " WHERE current_setting('synchronous_commit') = 'off';"
)
_CAUSES = {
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
}


class PostgresStore(Store):
    name = "on PostgreSQL"
    faults = (psycopg.Error,)

    def __init__(self, url: str, settings: StorageSettings, *, create: bool) -> None:
        super().__init__(settings, create=create)
        self.owner, self.heartbeat = secrets.token_hex(8), settings.lease_ms / 4000
        self.patience = settings.lock_timeout_ms / 1000 + self.heartbeat
        self._lease = f"interval '{settings.lease_ms} ms'"
        with suppress(psycopg.Error, ValueError):
            self._options: dict[str, Any] = _NETWORK | conninfo_to_dict(url)
            return
        why = "the PostgreSQL URL is not valid; percent-encode any @, / or % in its password"
        raise GovernorError(Code.CONFIG_INVALID, why)

    def connect(self, *, write: bool) -> Db:
        options: dict[str, Any] = self._options | {"client_encoding": "utf8"}
        # Plans are not kept, since one that was made for an empty table is ruinous on a full one.
        dial = partial(psycopg.connect, **options, autocommit=True, prepare_threshold=None)
        script = f"{_SESSION} SET lock_timeout = {self._settings.lock_timeout_ms or 1};"
        if write:  # so that a host that freezes in a commit does not keep its locks
            script += f" SET idle_in_transaction_session_timeout = {self._settings.lease_ms}"
        return PostgresDb(dial, script)

    @contextmanager
    def migrated(self, db: Db) -> Iterator[None]:
        with db.transaction():
            exists = db.value(
                "SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = 'schema_version'",
                dialect.SCHEMA,
            )
            version = db.value("SELECT version FROM schema_version") if exists else 0
            self._check_version(version, len(migrate.MIGRATIONS))
            if version < len(migrate.MIGRATIONS):
                if not exists:
                    db.run(dialect.SUPPORT)
                for statement in migrate.statements(version):
                    db.run(dialect.definition(statement))
                db.run("UPDATE schema_version SET version = ?", len(migrate.MIGRATIONS))
            yield

    def join(self, db: Db) -> None:
        db.run("DELETE FROM owners WHERE alive_until < now() - interval '1 day'")

    @contextmanager
    def committing(self, db: Db, *, alone: bool) -> Iterator[None]:
        """Each commit renews the lease, and leaves a mark by which to learn if it took place."""
        server, mark, whole = cast(PostgresDb, db), secrets.token_hex(8), False
        renew = (
            f"INSERT INTO owners VALUES ('{self.owner}', clock_timestamp() + {self._lease},"
            f" '{mark}') ON CONFLICT (id) DO UPDATE"
            " SET alive_until = excluded.alive_until, last_commit = excluded.last_commit"
        )
        try:
            with server.transaction(alone=alone, first=renew):
                yield
                whole = True
        except psycopg.Error:
            if not (whole and server.is_lost and self._last_commit(server) == mark):
                raise

    def _last_commit(self, db: PostgresDb) -> str:
        deadline = time.monotonic() + self._settings.lock_timeout_ms / 1000
        while True:
            # The row's lock makes this wait for the commit in doubt, if that is still running.
            with suppress(psycopg.Error), db.transaction(alone=False):
                query = "SELECT last_commit FROM owners WHERE id = ? FOR UPDATE"
                return str(db.value(query, self.owner))
            if time.monotonic() > deadline:
                raise self.unavailable(
                    "was lost during a commit; see the audit log before you repeat a change"
                )
            time.sleep(0.05)

    def is_alive(self, db: Db, owner: str) -> bool:
        """After a restart of the server, every host has a whole lease in which to come back."""
        return owner == self.owner or bool(
            db.run(
                "SELECT 1 FROM owners WHERE id = ? AND clock_timestamp() <"
                f" greatest(alive_until, pg_postmaster_start_time() + {self._lease})",
                owner,
            )
        )

    def leave(self, db: Db) -> None:
        with suppress(psycopg.Error):  # then the lease runs out
            db.run("DELETE FROM owners WHERE id = ?", self.owner)

    def back_up(self, db: Db, target: Path) -> None:
        store = SqliteStore(target, self._settings, create=True)
        with closing(store.connect(write=True)) as copy, store.migrated(copy):
            transfer.copy(db, copy)

    def explain(self, error: Exception) -> GovernorError:
        state = getattr(error, "sqlstate", None) or "08"
        if state.startswith(("08", "57P", "25P03")):
            lost = "cannot be reached; check the server, and the host and port in the URL"
            return self.unavailable(
                next((v for k, v in _REFUSALS.items() if k in str(error)), lost)
            )
        return self.unavailable(_CAUSES.get(state, f"failed with {type(error).__name__}"))
