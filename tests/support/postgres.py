"""A throwaway PostgreSQL server on loopback, a ledger on it, and a line to it that can be cut."""

import os
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import cached_property
from pathlib import Path

import psycopg

from llm_governor.storage import migrate
from llm_governor.storage.backends.postgres import dialect
from support import World

PASSWORD = "correct-horse"


def programs():
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return found and Path(found).parent


class Server:
    def __init__(self, folder, durable):
        self.folder, self.durable = folder, durable
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    def url(self, port=None, password=PASSWORD):
        return f"postgresql://ada:{password}@127.0.0.1:{port or self.port}/postgres?sslmode=disable"

    def run(self, program, *arguments):
        subprocess.run(
            [programs() / program, "-D", self.folder / "data", *arguments],
            user="nobody" if os.geteuid() == 0 else None,  # it refuses to run as root
            cwd=self.folder,
            check=True,
            stdout=subprocess.DEVNULL,
        )

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c fsync={self.durable}"
        self.run("pg_ctl", "start", "-w", "-l", self.folder / "log", "-o", options)

    def crash(self):
        self.run("pg_ctl", "stop", "-w", "-m", "immediate")


@contextmanager
def running(*, durable=False, within=None):
    with tempfile.TemporaryDirectory(dir=within) as folder:
        server, secret = Server(Path(folder), durable), Path(folder, "password")
        secret.write_text(PASSWORD)
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
        server.run("initdb", "-N", "-E", "UTF8", "-U", "ada", "-A", "password", "--pwfile", secret)
        server.start()
        try:
            yield server
        finally:
            server.crash()


class PostgresWorld(World):
    def __init__(self, folder, server):
        super().__init__(folder)
        self.server, self.database = server, server.url()
        self.sql("DROP SCHEMA IF EXISTS llm_governor CASCADE")

    @cached_property
    def _witness(self):
        return psycopg.connect(
            self.server.url(),
            autocommit=True,
            options="-c search_path=llm_governor",
            cursor_factory=psycopg.RawCursor,
            row_factory=psycopg.rows.dict_row,
            prepare_threshold=None,
        )

    def close(self):
        self._witness.close()
        del self._witness

    def sql(self, query, *parameters):
        cursor = self._witness.execute(dialect.query(query), parameters)
        return [
            {name: float(cell) if isinstance(cell, Decimal) else cell for name, cell in row.items()}
            for row in (cursor if cursor.description else ())
        ]

    def is_decided(self, request_id, index):
        query = "SELECT 1 FROM routing_decisions WHERE request_id = ? AND fallback_index = ?"
        return bool(self.sql(query, request_id, index))

    def everything_stored(self):
        return [str(self.sql(f"SELECT * FROM {table}")) for table in migrate.tables()]

    def outlast_leases(self):
        self.sql("DELETE FROM owners")

    @contextmanager
    def rival(self):
        with psycopg.connect(self.server.url()) as db:
            yield lambda: db.execute("LOCK llm_governor.ledger")


class Line:
    """Passes bytes on, until it is cut."""

    def __init__(self, port):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self._target = self._listener.getsockname()[1], port
        self._ends, self._plan, self.down = [], None, False
        self.flowing = threading.Event()
        self.flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut_at(self, when, statement, *, stay_down=False):
        """Just before or after the server commits the next transaction with this statement."""
        self._plan, self._armed = (when, statement, stay_down), False

    def cut(self):
        ends, self._ends = self._ends, []
        for end in ends:
            with end, suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        with self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = (
                        None if self.down else socket.create_connection(("127.0.0.1", self._target))
                    )
                except OSError:
                    server = None
                if server is None:
                    client.close()
                    continue
                for ends in ((client, server, True), (server, client, False)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()
                self._ends += client, server

    def _pump(self, source, sink, outward):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                self.flowing.wait()
                if self._plan:
                    when, statement, stay_down = self._plan
                    self._armed |= outward and statement in data
                    if self._armed and b"COMMIT\0" in data and outward == (when == "before"):
                        self._plan, self.down = None, stay_down
                        return self.cut()
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        return None
