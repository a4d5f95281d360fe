"""A connection on a thread of its own, through aiosqlite."""

import sqlite3
import threading
from collections.abc import Callable
from typing import TypeVar, cast

import aiosqlite

from ..backends.sql import Db

T = TypeVar("T")


class Connection:
    """Runs a whole transaction in one trip to its thread. A trip for each statement would cost
    more than the disk does."""

    db: Db

    def __init__(self, connect: Callable[[], Db]) -> None:
        def connector() -> sqlite3.Connection:
            self._thread = threading.current_thread()
            self.db = connect()
            return cast(sqlite3.Connection, self.db)  # aiosqlite itself only closes it

        self._connection = aiosqlite.Connection(connector, iter_chunk_size=64)

    async def open(self) -> None:
        try:
            await self._connection
        except Exception:
            self._thread.join()  # its last word needs this loop
            raise

    async def run(self, work: Callable[[Db], T]) -> T:
        """The one use of a protected member: no public method of aiosqlite runs a function."""
        # The lambda keeps the arguments out of aiosqlite's debug log, and the box the result.
        box: list[T] = []
        await self._connection._execute(lambda: box.append(work(self.db)))  # type: ignore[no-untyped-call]
        return box.pop()

    async def close(self) -> None:
        await self._connection.close()
        self._thread.join()
