"""Runs inside the ledger worker, and springs the traps that `chaos.traps` sets.

Python imports a module of this name at start-up. It watches the database drivers, and so knows
nothing of how the worker is built.
"""

import json
import os
import signal
import sqlite3
import sys
from contextlib import suppress
from pathlib import Path


def spring(trap):
    try:
        TRAP.unlink()
    except FileNotFoundError:
        return  # another worker was first
    if trap["host_too"]:
        os.kill(os.getppid(), trap["signal"])
    signal.raise_signal(trap["signal"])


def watched(execute, connection_of):
    def run(self, sql, *arguments, **options):
        connection, text = connection_of(self), str(sql).strip()
        if not text.endswith("COMMIT"):
            with suppress(FileNotFoundError):
                trap = json.loads(TRAP.read_text())
                if trap["statement"] in text:
                    connection.trap = trap
            return execute(self, sql, *arguments, **options)
        trap = vars(connection).pop("trap", None)
        if trap and trap["when"] == "before":
            spring(trap)
        result = execute(self, sql, *arguments, **options)
        if trap and trap["when"] == "after":
            spring(trap)
        return result

    return run


def watch_sqlite():
    class Connection(sqlite3.Connection):
        execute = watched(sqlite3.Connection.execute, lambda connection: connection)

    connect = sqlite3.connect
    sqlite3.connect = lambda *arguments, **options: connect(
        *arguments, **options, factory=Connection
    )


def watch_postgres():
    from psycopg import Cursor

    Cursor.execute = watched(Cursor.execute, lambda cursor: cursor.connection)


if "llm_governor.storage.worker" in sys.orig_argv:
    TRAP = Path(os.environ["CHAOS_TRAP"])
    watch_postgres() if os.environ["CHAOS_DATABASE"] == "postgres" else watch_sqlite()
    if migration := os.environ.get("CHAOS_MIGRATION"):
        from llm_governor.storage.migrate import MIGRATIONS

        MIGRATIONS.append(migration)
