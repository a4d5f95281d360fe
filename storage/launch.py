"""Starting a ledger worker, and keeping what belongs to it out of forked children."""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .locking import open_descriptor, try_lock

_PACKAGE = __name__.rsplit(".", 2)[0]

# No fork may come while a worker starts, since the child would keep both ends of its sockets.
_starting = threading.RLock()
_after_fork: set[Callable[[], None]] = set()
forks = 0
"""It goes up in each forked child. Asking for the process id instead took 2% of a request."""


def _in_forked_child() -> None:
    global _starting, forks
    _starting, forks = threading.RLock(), forks + 1
    while _after_fork:
        _after_fork.pop()()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _starting.acquire(),
        after_in_parent=lambda: _starting.release(),
        after_in_child=_in_forked_child,
    )


class CannotStart(Exception):
    pass


def about_python(problem: str) -> str:
    return f"{sys.executable} {problem}; mend that, or set `storage.worker: thread`"


class WorkerHandle:
    """One life of a worker, as the host sees it."""

    def __init__(self, *, on_thread: bool) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._thread: threading.Thread | None = None
        with _starting:
            (self.reads, reads), (self.batches, batches) = socket.socketpair(), socket.socketpair()
            _after_fork.add(self._disown)
            try:
                # Windows has no fork, and its locks belong to a handle, so a thread is as safe.
                if on_thread or sys.platform == "win32":
                    self._thread = _start_thread(reads, batches)
                else:
                    with reads, batches:
                        self._process = _start_process(reads, batches)
            except BaseException:
                self.close()
                raise

    @property
    def is_process(self) -> bool:
        return self._process is not None

    def kill(self) -> None:
        """Safe at any moment, since nothing is acknowledged before it is durable."""
        if self._process is not None:
            self._process.kill()

    def wait(self, seconds: float) -> bool:
        """Block for at most that long, and say whether it has ended."""
        if self._thread is not None:
            self._thread.join(seconds)
            return not self._thread.is_alive()
        with suppress(subprocess.TimeoutExpired):
            return self._process is None or self._process.wait(seconds) is not None
        return False

    def exit_cause(self) -> str | None:
        """Its status and its last words, once it has ended. None if it was killed."""
        process = self._process
        if process is None or process.stderr is None or (process.returncode or 0) < 0:
            return None
        os.set_blocking(process.stderr.fileno(), False)
        lines = (process.stderr.read() or b"").decode(errors="replace").strip().splitlines()
        said = f": {lines[-1][:300]}" if lines else ""
        return about_python(f"ended with status {process.returncode}{said}")

    def close(self) -> None:
        _after_fork.discard(self._disown)
        self.reads.close()
        self.batches.close()
        if self._process is not None and self._process.stderr is not None:
            self._process.stderr.close()

    def _disown(self) -> None:
        self.close()
        if self._process is not None:
            self._process.returncode = 0  # it is not this process's child


def _start_thread(reads: socket.socket, batches: socket.socket) -> threading.Thread:
    from .worker import server

    # aiosqlite's threads inherit the daemon flag, so none of them can hang the exit.
    thread = threading.Thread(
        target=lambda: server.run(reads, batches, own_process=False),
        name="llm-governor-ledger",
        daemon=True,
    )
    thread.start()
    return thread


def _start_process(reads: socket.socket, batches: socket.socket) -> "subprocess.Popen[bytes]":
    if getattr(sys, "frozen", False) or not sys.executable:
        # Running a frozen program's executable would start the host again.
        cause = "it is frozen" if sys.executable else "sys.executable is empty"
        raise CannotStart(
            f"this program has no Python to run, since {cause}; set `storage.worker: thread`"
        )
    # Relative entries are left out: an agent's working directory may hold anybody's code.
    paths = [path for path in sys.path if isinstance(path, str) and Path(path).is_absolute()]
    paths.append(str(Path(sys.modules[_PACKAGE].__path__[0]).parent))
    descriptors = reads.fileno(), batches.fileno()
    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.worker", *map(str, descriptors)],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(paths)},
            pass_fds=descriptors,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            # Out of reach of the terminal's Ctrl-C. And if the host dies while the worker is
            # stopped, the kernel wakes this orphaned group.
            process_group=0,
        )
    except OSError as error:
        raise CannotStart(about_python(f"cannot be run: {error.strerror}")) from None


class HostLock:
    """Shows other governors that this one is alive, even while it has no worker."""

    def __init__(self, path: str) -> None:
        with _starting:
            self._descriptor = open_descriptor(path)
            _after_fork.add(self.close)
        self._is_held = try_lock(self._descriptor)

    def take(self) -> None:
        """In case another governor was testing the lock at the first try."""
        self._is_held = self._is_held or try_lock(self._descriptor)

    def close(self) -> None:
        _after_fork.discard(self.close)
        os.close(self._descriptor)
