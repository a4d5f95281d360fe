"""aiosqlite on a private event loop, so that asyncio and trio hosts share one code path."""

import asyncio
import sqlite3
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, Generic, TypeVar, cast

import aiosqlite
import anyio
from anyio.lowlevel import EventLoopToken, current_token

from .backends.sql import Db

T = TypeVar("T")

_OVERDUE_SECONDS = 0.003
_STAND_BACK_SECONDS = 0.002
_ROW_SECONDS = 0.00003
_MOST_SECONDS = 0.01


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

    @property
    def db(self) -> Db:
        return cast(Db, self._conn)

    def post(self, work: Callable[[Db], None]) -> None:
        """From any thread straight to this one's, which halves the threads that must wake."""
        self._tx.put_nowait((None, partial(work, self.db)))

    async def run(self, work: Callable[[Db], T]) -> T:
        # The lambda keeps the arguments out of aiosqlite's debug log, and the box the result.
        box: list[T] = []
        await self._execute(lambda: box.append(work(self.db)))  # type: ignore[no-untyped-call]
        return box.pop()


class Job(Generic[T]):
    """Work on a storage thread. It runs to its end even if nobody waits for it any more.

    SQLite gives up the GIL at every step. Passing it back and forth costs more than the steps
    do, and a host that is never idle can keep it for a second. So the host's thread stands back
    for a moment: while the `rows` of a commit are written, and again whenever a job is overdue.
    """

    _value: T

    def __init__(self, host: EventLoopToken, rows: int = 0) -> None:
        self._host = host
        self._head_start = rows and min(_STAND_BACK_SECONDS + rows * _ROW_SECONDS, _MOST_SECONDS)
        self._began = monotonic()
        self._due = self._began + self._head_start + _OVERDUE_SECONDS
        self._finished = False
        self._lull = threading.Lock()  # held while the work needs the GIL
        self._lull.acquire()
        self._done = anyio.Event()
        self._error: Exception | None = None

    def lull(self) -> None:
        """What is left of the work is the disk's, so the host may go on."""
        if self._lull.locked():
            self._lull.release()

    def finish(self, outcome: Callable[[], T]) -> None:
        try:
            self._value = outcome()
        except Exception as error:
            self._error = error
        self._finished = True
        self.lull()
        with suppress(anyio.RunFinishedError):
            self._host.try_run_sync_soon(self._done.set)

    async def wait(self) -> None:
        if head_start := self._head_start:
            self._head_start = 0
            self._lull.acquire(timeout=head_start)
        while not self._finished:
            if (patience := self._due - monotonic()) > 0:
                with anyio.move_on_after(patience):
                    return await self._done.wait()
            self._lull.acquire(timeout=_STAND_BACK_SECONDS)
            # Ever more rarely, in case it is a lock or the disk that the job waits for.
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
        self.host = current_token()
        self._loop = asyncio.new_event_loop()
        self._tasks: set[asyncio.Task[Any]] = set()
        # aiosqlite's threads inherit the daemon flag, so none of them can hang the exit.
        self._thread = threading.Thread(
            target=self._loop.run_forever, name="llm-governor-storage", daemon=True
        )
        self._thread.start()

    def submit(self, work: Coroutine[Any, Any, T]) -> Job[T]:
        job: Job[T] = Job(self.host)
        self._loop.call_soon_threadsafe(self._start, work, job)
        return job

    def _start(self, work: Coroutine[Any, Any, T], job: Job[T]) -> None:
        self._tasks.add(task := self._loop.create_task(work))
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: job.finish(task.result))

    def stop(self) -> None:
        """Call this once the connections are closed, when there is nothing left to wait for."""
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
