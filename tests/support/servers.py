"""Throwaway servers on loopback: PostgreSQL, a standby of it, and pgbouncer."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support import wait_for

PASSWORD = "correct-horse"
_USER = "nobody" if os.geteuid() == 0 else None  # the servers refuse to run as root
# It wipes a connection after each transaction, so that whatever leans on a session always fails.
_POOLER = """\
[databases]
postgres = host=127.0.0.1 port={server}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
logfile = log
auth_type = plain
auth_file = users
pool_mode = transaction
default_pool_size = 3
server_reset_query_always = 1
"""


def programs():
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return found and Path(found).resolve().parent


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def _folder(within=None):
    with tempfile.TemporaryDirectory(dir=within) as folder:
        if _USER:
            shutil.chown(folder, _USER)
        yield Path(folder)


class Server:
    def __init__(self, folder, durable):
        self.folder, self.durable = folder, durable
        self.port = _free_port()

    def url(self, port=None, password=PASSWORD):
        return f"postgresql://ada:{password}@127.0.0.1:{port or self.port}/postgres?sslmode=disable"

    def run(self, program, *arguments):
        subprocess.run(
            [programs() / program, "-D", self.folder / "data", *arguments],
            user=_USER,
            cwd=self.folder,
            check=True,
            stdout=subprocess.DEVNULL,
        )

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c fsync={self.durable}"
        self.run("pg_ctl", "start", "-w", "-l", self.folder / "log", "-o", options)

    def promote(self):
        self.run("pg_ctl", "promote", "-w")

    def crash(self):
        self.run("pg_ctl", "stop", "-w", "-m", "immediate")


@contextmanager
def running(*, durable=False, within=None):
    with _folder(within) as folder:
        server, secret = Server(folder, durable), folder / "password"
        secret.write_text(PASSWORD)
        server.run("initdb", "-N", "-E", "UTF8", "-U", "ada", "-A", "password", "--pwfile", secret)
        server.start()
        try:
            yield server
        finally:
            server.crash()


@contextmanager
def standby_of(primary):
    """A read-only copy of the server as it is now. It lags for good: nothing later reaches it."""
    with _folder() as folder:
        standby = Server(folder, durable=False)
        standby.run("pg_basebackup", "-d", primary.url(), "--checkpoint=fast", "--no-sync")
        (folder / "data" / "standby.signal").touch()
        standby.start()
        try:
            yield standby
        finally:
            standby.crash()


def pgbouncer():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


@contextmanager
def pooled(server):
    """Gives the port of a pgbouncer in transaction mode."""

    def listens():
        assert process.poll() is None, (folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with _folder() as folder:
        port = _free_port()
        (folder / "users").write_text(f'"ada" "{PASSWORD}"\n')
        (folder / "ini").write_text(_POOLER.format(server=server.port, port=port))
        with subprocess.Popen([pgbouncer(), "-q", "ini"], cwd=folder, user=_USER) as process:
            try:
                wait_for(listens)
                yield port
            finally:
                process.kill()
