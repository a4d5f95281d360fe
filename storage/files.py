"""Opening the database file, and saying what went wrong without quoting SQL."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..protocol.errors import Code, GovernorError
from .backends.sql import Db

APPLICATION_ID = 0x4C4C4D47  # "LLMG"

_CAUSES = {
    sqlite3.SQLITE_BUSY: "is locked by another program",
    sqlite3.SQLITE_READONLY: "is read-only",
    sqlite3.SQLITE_FULL: "cannot grow: the disk is full",
    sqlite3.SQLITE_IOERR: "met a disk error; check that the disk has room",
    sqlite3.SQLITE_CORRUPT: "is corrupt; restore it from a backup",
    sqlite3.SQLITE_NOTADB: "is corrupt, or is not a database",
    sqlite3.SQLITE_INTERRUPT: "is closed",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened; check its path and permissions",
}
# Closing any descriptor of a file drops all of this process's locks on it, SQLite's included.
_creating = threading.Lock()


def expanded(path: str | os.PathLike[str]) -> Path:
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise GovernorError(Code.CONFIG_INVALID, f"{path} names an unknown user's home") from None


def unavailable(path: Path | str, cause: str) -> GovernorError:
    return GovernorError(Code.GOVERNOR_STORAGE_UNAVAILABLE, f"the ledger {path} {cause}")


def primary_code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def explain_fault(path: Path, error: Exception) -> GovernorError:
    if isinstance(error, OSError):
        return unavailable(path, f"cannot be used: {error.strerror}")
    name = getattr(error, "sqlite_errorname", type(error).__name__)
    return unavailable(path, _CAUSES.get(primary_code(error), f"failed with {name}"))


def make_private_directory(directory: Path) -> None:
    if not directory.exists():
        make_private_directory(directory.parent)
        directory.mkdir(0o700, exist_ok=True)


def create_private_file(path: Path) -> None:
    """SQLite gives the WAL and the shared-memory file the mode of this one."""
    make_private_directory(path.parent)
    with _creating, suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)


def connect(path: Path, timeout: float) -> sqlite3.Connection:
    return sqlite3.connect(
        f"{path.as_uri()}?mode=rw",
        uri=True,
        timeout=timeout,
        isolation_level=None,
        cached_statements=256,
    )


def make_durable(db: Db, path: Path, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while True:
        try:
            mode = db.value("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            # When two processes switch a new file to WAL, SQLite skips its own busy wait.
            if primary_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
    if mode != "wal":
        raise unavailable(path, "is on a file system that cannot hold a write-ahead log")
    db.run("PRAGMA synchronous = FULL")
    db.run("PRAGMA fullfsync = ON")  # macOS does not reach the disk without it
    db.run("PRAGMA temp_store = MEMORY")


def write_whole(target: Path, fill: Callable[[Path], None]) -> None:
    """Under another name until it is whole, so that a part is never taken for a backup."""
    part = target.with_name(f"{target.name}.part")
    try:
        create_private_file(part)
        fill(part)
        part.replace(target)
        return
    except (sqlite3.Error, OSError) as error:
        fault = explain_fault(target, error)
    finally:
        with suppress(OSError):
            part.unlink()
    raise fault
