"""aiosqlite on a private event loop, so that asyncio and trio hosts share one code path."""

import asyncio
import sqlite3
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from time import monotonic
from typing import Any, Generic, TypeVar, cast

import aiosqlite
import anyio
from anyio.lowlevel import current_token

from .sql import Db

T = TypeVar("T")

_OVERDUE_SECONDS = 0.003
_STAND_BACK_SECONDS = 0.002


class Connection(aiosqlite.Connection):
    """Runs a whole transaction in one hop. A hop for each statement would cost more than the
    disk does, and a cancellation between two of them would leave the transaction open."""

    def __init__(self, connect: Callable[[], Db]) -> None:
        # Of its connection, aiosqlite itself only calls `close`.
        super().__init__(cast(Callable[[], sqlite3.Connection], connect), iter_chunk_size=64)

    def abort(self) -> None:
        """End the statement that is running, from any thread."""
        self._conn.interrupt()

    def join(self) -> None:
        """Closing tells its thread to end, but does not wait for that."""
        self._thread.join()

    async def run(self, work: Callable[[Db], T]) -> T:
        db = cast(Db, self._conn)
        # The lambda keeps the arguments out of aiosqlite's debug log, and the box the result.
        box: list[T] = []
        await self._execute(lambda: box.append(work(db)))  # type: ignore[no-untyped-call]
        return box.pop()


class Job(Generic[T]):
    """Work on the storage thread. It runs to its end even if nobody waits for it any more."""

    _value: T

    def __init__(self) -> None:
        self._began = monotonic()
        self._due = self._began + _OVERDUE_SECONDS
        self._finished = threading.Event()
        self._done = anyio.Event()  # the same, for the host's loop
        self._error: Exception | None = None

    async def wait(self) -> None:
        """SQLite gives up the GIL at every step, and a host that is never idle can keep it for a
        second. So when a job is overdue, the host's thread stands back for a moment: ever more
        rarely, in case it is a lock or the disk that the job waits for."""
        while not self._finished.is_set():
            if (patience := self._due - monotonic()) > 0:
                with anyio.move_on_after(patience):
                    return await self._done.wait()
            self._finished.wait(_STAND_BACK_SECONDS)
            now = monotonic()
            self._due = now + max(_OVERDUE_SECONDS, (now - self._began) / 10)
        return None

    async def result(self) -> T:
        await self.wait()
        return self.outcome()

    def outcome(self) -> T:
        if self._error is not None:
            raise self._error
        return self._value


class StorageThread:
    def __init__(self) -> None:
        self._host = current_token()
        self._loop = asyncio.new_event_loop()
        self._tasks: set[asyncio.Task[None]] = set()
        # aiosqlite's threads inherit the daemon flag, so none of them can hang the exit.
        self._thread = threading.Thread(
            target=self._loop.run_forever, name="llm-governor-storage", daemon=True
        )
        self._thread.start()

    def submit(self, work: Coroutine[Any, Any, T]) -> Job[T]:
        job: Job[T] = Job()
        self._loop.call_soon_threadsafe(self._start, work, job)
        return job

    def _start(self, work: Coroutine[Any, Any, T], job: Job[T]) -> None:
        task = self._loop.create_task(self._finish(work, job))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _finish(self, work: Coroutine[Any, Any, T], job: Job[T]) -> None:
        try:
            job._value = await work
        except Exception as error:
            job._error = error
        job._finished.set()
        with suppress(anyio.RunFinishedError):
            self._host.try_run_sync_soon(job._done.set)

    def stop(self) -> None:
        """Call this once the connections are closed, when there is nothing left to wait for."""
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
