"""Locks on an open file. Unlike SQLite's, they survive the closing of another descriptor."""

import os
import sys

if sys.platform == "win32":
    import msvcrt

    _LOCKED_BYTE = 2**20  # past the content, which a lock would make unreadable

    def _apply(descriptor: int, operation: int) -> None:
        os.lseek(descriptor, _LOCKED_BYTE, os.SEEK_SET)
        msvcrt.locking(descriptor, operation, 1)

    def try_lock(descriptor: int) -> bool:
        try:
            _apply(descriptor, msvcrt.LK_NBLCK)
        except PermissionError:
            return False
        return True

    def unlock(descriptor: int) -> None:
        _apply(descriptor, msvcrt.LK_UNLCK)

else:
    import fcntl

    def try_lock(descriptor: int) -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def open_descriptor(path: str | os.PathLike[str], flags: int = 0) -> int:
    return os.open(path, os.O_RDWR | getattr(os, "O_BINARY", 0) | flags, 0o600)
