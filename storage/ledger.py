"""The open database: one connection that writes, and a few that read."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TypeVar

from ..protocol.config import Config
from ..protocol.decision import Decision
from ..protocol.messages import Flush
from ..protocol.policy import Policy
from . import charges, files, migrate, policies, queries, retention, rollups
from .batch import Batch, Receipt, apply
from .owners import Owner
from .sql import Db
from .thread import Connection, Job, StorageThread

T = TypeVar("T")

_SWEEP_SECONDS = 1.0
_PRUNE_SECONDS = 60.0
_READERS = 3  # so that a long report does not hold up a short read


class Ledger:
    """Every fault of the database leaves here as `GOVERNOR_STORAGE_UNAVAILABLE`."""

    policy: Policy
    """The snapshot that the last commit saw."""
    last_imported: str
    """The fingerprint of the config that the policy came from, as of start-up."""
    unconfirmed: list[Decision]
    """The pending decisions that dead governors had left by start-up."""

    _writer: Connection
    _owner: Owner

    def __init__(self, path: Path, lock_timeout: float, *, create: bool) -> None:
        self.path, self.name = path, str(path)
        self._lock_timeout = lock_timeout
        self._resources = AsyncExitStack()
        self._next_sweep = 0.0
        self._next_prune = time.monotonic() + _PRUNE_SECONDS
        self._unrolled = 0
        self._create = create
        self._thread = StorageThread()
        self._opening: Job[None] | None = None
        self._closing: Job[None] | None = None
        self._connections: list[Connection] = []  # the writer first
        self._idle_readers: asyncio.LifoQueue[Connection] = asyncio.LifoQueue()

    async def open(self, config: Config, now: int) -> None:
        """Call `close` afterwards, also if this fails or is cancelled."""
        self._opening = self._thread.submit(self._open(config, now))
        await self._opening.result()

    def commit(self, batch: Batch) -> Job[Receipt]:
        return self._thread.submit(self._run(self._writer, lambda db: self._commit(db, batch)))

    async def read(self, query: Callable[[Db], T]) -> T:
        def on_one_snapshot(db: Db) -> T:
            with db.transaction(write=False):
                return query(db)

        return await self._thread.submit(self._read(on_one_snapshot)).result()

    async def close(self) -> None:
        """If this is cancelled, call it again."""
        if self._opening is not None:
            await self._opening.wait()
        if self._closing is None:
            for reader in self._connections[1:]:
                reader.abort()
            self._closing = self._thread.submit(self._resources.aclose())
        await self._closing.wait()
        self._thread.stop()
        for connection in self._connections:
            connection.join()
        self._closing.outcome()

    # The rest runs on the storage threads.

    async def _run(self, connection: Connection, work: Callable[[Db], T]) -> T:
        try:
            return await connection.run(work)
        except (sqlite3.Error, OSError) as error:
            fault = files.explain_fault(self.path, error)
        raise fault  # out here, so that it is not chained to an error that may quote SQL

    async def _connect(self) -> Connection:
        def connect() -> sqlite3.Connection:
            if self._create:
                files.create_private_file(self.path)
            elif not self.path.exists():
                raise files.missing(self.path)
            # SQLite would open it for reading, and leave a read-only WAL behind for good.
            if not os.access(
                self.path, os.W_OK, effective_ids=os.access in os.supports_effective_ids
            ):
                raise files.unavailable(self.path, "is read-only")
            return files.connect(self.path, self._lock_timeout)

        try:
            await self._resources.enter_async_context(connection := Connection(connect))
            self._connections.append(connection)
            return connection
        except (sqlite3.Error, OSError) as error:
            fault = files.explain_fault(self.path, error)
        raise fault

    async def _open(self, config: Config, now: int) -> None:
        self._writer = await self._connect()
        await self._run(self._writer, lambda db: self._prepare(db, config, now))
        for _ in range(_READERS):
            reader = await self._connect()
            await self._run(reader, lambda db: db.run("PRAGMA query_only = ON"))
            self._idle_readers.put_nowait(reader)

    async def _read(self, query: Callable[[Db], T]) -> T:
        reader = await self._idle_readers.get()
        try:
            if self._closing is not None:
                raise files.unavailable(self.path, "is closed")
            return await self._run(reader, query)
        finally:
            self._idle_readers.put_nowait(reader)

    def _prepare(self, db: Db, config: Config, now: int) -> None:
        if not migrate.stored_version(db, self.path):
            if not self._create:
                raise files.missing(self.path)
            self.path.chmod(0o600)
        self._file = self.path.stat()
        files.make_durable(db, self.path, self._lock_timeout)
        with db.transaction():
            migrate.migrate(db, self.path)
            self.policy = policies.seed(db, config, now)
            self.last_imported = policies.last_imported(db)
            self._owner = owner = Owner(self.path)
            self._resources.push_async_callback(self._writer.run, lambda _: owner.close())
            self.unconfirmed = queries.pending_of_the_dead(db, owner.is_alive)
        self._commit(db, Batch(now))

    def _commit(self, db: Db, batch: Batch) -> Receipt:
        # SQLite would go on committing to a file that nobody can open again.
        if not os.path.samestat(self.path.stat(), self._file):
            raise files.unavailable(self.path, "was replaced while in use; restart the governor")
        with db.transaction():
            orphans = []
            flush = any(type(command) is Flush for command in batch.commands)
            if flush or time.monotonic() >= self._next_sweep:
                self._next_sweep = time.monotonic() + _SWEEP_SECONDS
                orphans = charges.orphaned(db, self._owner.is_alive)
            receipt = apply(db, batch, self.policy, self._owner.id, orphans)
            self._keep_house(db, batch, receipt.policy)
        self.policy = receipt.policy
        return receipt

    def _keep_house(self, db: Db, batch: Batch, policy: Policy) -> None:
        """In small steps, since callers wait for this commit."""
        self._unrolled += len(batch.charges)
        if self._unrolled >= rollups.FOLD_ROWS:
            self._unrolled = rollups.FOLD_ROWS if rollups.fold(db, 2 * rollups.FOLD_ROWS) else 0
        if batch.charges and time.monotonic() >= self._next_prune:
            more = any(retention.prune(db, policy.rules, batch.now).values())
            self._next_prune = time.monotonic() + (0.05 if more else _PRUNE_SECONDS)
