"""The file `<ledger>-lock`, which guards against two things that SQLite does not.

- Up to 3.51.2, a commit and a checkpoint at the same instant can corrupt the file. So every commit
  and every checkpoint holds this file's lock.
- SQLite applies a write-ahead log to whatever file it finds beside it, even a backup that was
  copied there. So this file records how our last checkpoint left the main file.
"""

import os
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ...locking import open_descriptor, try_lock, unlock

_RECORD = struct.Struct("<3q")
_CHECKPOINT_NS = 60 * 10**9
_POLL_SECONDS = 0.0005


class LockTimeout(Exception):
    pass


class Expectation(NamedTuple):
    """What the main file looks like, unless something other than a checkpoint has written it."""

    least_size: int
    modified_from: int
    modified_until: int

    @classmethod
    def exactly(cls, file: os.stat_result) -> "Expectation":
        return cls(file.st_size, file.st_mtime_ns, file.st_mtime_ns)

    def is_met_by(self, file: os.stat_result) -> bool:
        in_time = self.modified_from <= file.st_mtime_ns <= self.modified_until
        return in_time and file.st_size >= self.least_size


class Guard:
    def __init__(self, database: Path, timeout: float) -> None:
        self._database, self._timeout = database, timeout
        self._path = Path(f"{database}-lock")
        self._descriptor = self._open()

    def _open(self) -> int:
        descriptor = open_descriptor(self._path, os.O_CREAT)
        if hasattr(os, "fchown"):
            # As SQLite does for its own files, so that a command run by root locks nobody out.
            with suppress(OSError):
                file = self._database.stat()
                os.fchmod(descriptor, file.st_mode & 0o666)
                os.fchown(descriptor, file.st_uid, file.st_gid)
        return descriptor

    @contextmanager
    def locked(self) -> Iterator[None]:
        deadline = time.monotonic() + self._timeout
        while not self._try_lock():
            if time.monotonic() >= deadline:
                raise LockTimeout
            time.sleep(_POLL_SECONDS)
        try:
            yield
        finally:
            unlock(self._descriptor)

    def _try_lock(self) -> bool:
        while try_lock(self._descriptor):
            if os.fstat(self._descriptor).st_nlink:
                return True
            deleted, self._descriptor = self._descriptor, self._open()
            os.close(deleted)
        return False

    def delete(self) -> None:
        """For the holder of the lock, once there is no log left to guard."""
        with suppress(OSError):
            self._path.unlink()

    def expects(self, file: os.stat_result) -> bool:
        os.lseek(self._descriptor, 0, os.SEEK_SET)
        record = os.read(self._descriptor, _RECORD.size)
        return len(record) == _RECORD.size and Expectation(*_RECORD.unpack(record)).is_met_by(file)

    def expect(self, expectation: Expectation) -> None:
        os.lseek(self._descriptor, 0, os.SEEK_SET)
        os.write(self._descriptor, _RECORD.pack(*expectation))

    @contextmanager
    def checkpointing(self) -> Iterator[None]:
        """A crash may cut a checkpoint short, so the record allows for that until it ends."""
        before = Expectation.exactly(self._database.stat())
        self.expect(before._replace(modified_until=time.time_ns() + _CHECKPOINT_NS))
        try:
            yield
        finally:
            self.expect(Expectation.exactly(self._database.stat()))

    def close(self) -> None:
        os.close(self._descriptor)
