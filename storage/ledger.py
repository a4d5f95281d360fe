"""The open database: one connection that writes, and a few that read."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, TypeVar

from ..protocol.commands import Flush
from ..protocol.config.policy import Policy
from ..protocol.config.settings import Config
from ..protocol.decision import Decision
from ..protocol.errors import GovernorError
from ..protocol.records import Charge
from . import locks
from .backends.backend import Store
from .backends.sql import Db
from .batch import Batch, Receipt, apply
from .reports import queries, rollups
from .tables import charges, policies, retention
from .thread import Connection, Job, StorageThread

T = TypeVar("T")
Readers = asyncio.LifoQueue[Connection]  # the idle ones

_SWEEP_SECONDS = 1.0
_PRUNE_SECONDS = 60.0
_LEAST_FOLD_ROWS = 100
_REPORT_READERS = 3  # so that a long report does not hold up a short one


class Ledger:
    """Every fault of the database leaves here as `GOVERNOR_STORAGE_UNAVAILABLE`."""

    policy: Policy
    """The snapshot that the last commit saw."""
    last_imported: str
    """The fingerprint of the config that the policy came from, as of start-up."""
    unconfirmed: list[Decision]
    """The pending decisions that dead governors had left by start-up."""

    _writer: Connection

    def __init__(self, store: Store, now: Callable[[], int]) -> None:
        self.store, self.name, self._now = store, store.name, now
        self._unsent: list[Charge] = []
        self._resources = AsyncExitStack()
        self._next_sweep = 0.0
        self._next_prune = time.monotonic() + _PRUNE_SECONDS
        self._unrolled = 0
        self._thread = StorageThread()
        self._opening: Job[None] | None = None
        self._closing: Job[None] | None = None
        self._connections: list[Connection] = []  # the writer, and then the brief reads' one
        self._for_reports: Readers = asyncio.LifoQueue()
        self._for_brief_reads: Readers = asyncio.LifoQueue()

    async def open(self, config: Config) -> None:
        """Call `close` afterwards, also if this fails or is cancelled."""
        self._opening = self._thread.submit(self._open(config, self._now()))
        await self._opening.result()

    def commit(self, batch: Batch) -> Job[Receipt]:
        # A server's statements wait for the network, and the host need not stand back for that.
        rows = 0 if self._writer.db.shared else 1 + len(batch.admissions) + len(batch.charges)
        job: Job[Receipt] = Job(self._thread.host, rows)
        work = partial(self._commit, batch=batch, before_sync=job.lull)
        self._writer.post(lambda db: job.finish(partial(self._explaining, work, db)))
        return job

    async def read(self, query: Callable[[Db], T], *, brief: bool = False) -> T:
        """`brief`: it reads a row or two, on a connection that no long report can hold up."""

        def on_one_snapshot(db: Db) -> T:
            with db.transaction(write=False):
                return query(db)

        readers = self._for_brief_reads if brief else self._for_reports
        return await self._thread.submit(self._read(readers, on_one_snapshot)).result()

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

    def _explaining(self, work: Callable[[Db], T], db: Db) -> T:
        try:
            return work(db)
        except self.store.faults as error:
            fault = self.store.explain(error)
        raise fault  # out here, so that it is not chained to an error that may quote SQL

    async def _run(self, connection: Connection, work: Callable[[Db], T]) -> T:
        return await connection.run(partial(self._explaining, work))

    async def _connect(self, *, write: bool) -> Connection:
        connection = Connection(lambda: self.store.connect(write=write))
        try:
            await self._resources.enter_async_context(connection)
            self._connections.append(connection)
            return connection
        except self.store.faults as error:
            fault = self.store.explain(error)
        finally:
            if connection not in self._connections:
                connection.join()  # its thread's last word needs this loop
        raise fault

    async def _open(self, config: Config, now: int) -> None:
        if self.store.heartbeat:
            self._keep_up(self._watch(self.store.patience))
        self._writer = await self._connect(write=True)
        await self._run(self._writer, lambda db: self._prepare(db, config, now))
        for readers in (self._for_brief_reads, *[self._for_reports] * _REPORT_READERS):
            readers.put_nowait(await self._connect(write=False))
        if self.store.heartbeat:
            self._keep_up(self._beat(self.store.heartbeat))

    def _keep_up(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._resources.push_async_callback(asyncio.wait, [task])
        self._resources.callback(task.cancel)

    async def _watch(self, seconds: float) -> None:
        """A frozen server or pooler keeps its TCP connections up, and would hang every caller."""
        while True:
            await asyncio.sleep(seconds / 10)
            if len(self._connections) > 1:  # not while it migrates, which may take long
                # So may a report on one of the others, until it is told to end.
                for connection in self._connections[: None if self._closing else 2]:
                    with suppress(ValueError):  # it is closed
                        connection.db.give_up(seconds)

    async def _beat(self, seconds: float) -> None:
        """Off the host's loop, so that the lease outlasts a host that is only busy."""
        while True:
            await asyncio.sleep(seconds)
            with suppress(GovernorError):
                await self._run(self._writer, lambda db: self._commit(db, Batch(self._now())))

    async def _read(self, readers: Readers, query: Callable[[Db], T]) -> T:
        reader = await readers.get()
        try:
            if self._closing is not None:
                raise self.store.unavailable("is closed")
            return await self._run(reader, query)
        finally:
            readers.put_nowait(reader)

    def _prepare(self, db: Db, config: Config, now: int) -> None:
        store = self.store
        with store.migrated(db):
            self.policy = policies.seed(db, config, now)
            self.last_imported = policies.last_imported(db)
            store.join(db)
            self._resources.push_async_callback(self._writer.run, store.leave)
            self.unconfirmed = queries.pending_of_the_dead(db, partial(store.is_alive, db))
        self._commit(db, Batch(now))

    def _commit(
        self, db: Db, batch: Batch, before_sync: Callable[[], None] = lambda: None
    ) -> Receipt:
        store, receipt = self.store, None
        try:
            with store.committing(db, alone=locks.needs_whole_ledger(batch.commands)):
                orphans = self._unsent
                flush = any(type(command) is Flush for command in batch.commands)
                if flush or time.monotonic() >= self._next_sweep:
                    self._next_sweep = time.monotonic() + _SWEEP_SECONDS
                    orphans = orphans + charges.orphaned(db, partial(store.is_alive, db))
                receipt = apply(db, batch, self.policy, store.owner, orphans)
                self._keep_house(db, batch, receipt.policy)
                before_sync()
        except Exception:
            if receipt is not None and db.shared:  # a server may commit, and fail to say so
                self._unsent += charges.unsent(batch.admissions)
            raise
        self.policy, self._unsent = receipt.policy, []
        return receipt

    def _keep_house(self, db: Db, batch: Batch, policy: Policy) -> None:
        """In small steps, since callers wait for this commit."""
        self._unrolled += len(batch.charges)
        # Large steps are cheaper, but in a file they may lengthen a commit only in proportion.
        due = min(rollups.FOLD_ROWS, max(_LEAST_FOLD_ROWS, 4 * len(batch.charges)))
        due = rollups.FOLD_ROWS if db.shared else due
        if self._unrolled >= due and db.may_keep_house():
            self._unrolled = due if rollups.fold(db, self._unrolled + due) else 0
        if batch.charges and time.monotonic() >= self._next_prune and db.may_keep_house():
            more = any(retention.prune(db, policy, batch.now).values())
            self._next_prune = time.monotonic() + (0.05 if more else _PRUNE_SECONDS)
