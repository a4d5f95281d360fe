"""The worker's event loop. It opens the ledger, runs the host's reads, and sends the heartbeat."""

import asyncio
import logging
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import cast

from ...protocol.errors import Code, GovernorError, Refusal
from ...protocol.framing import Deframer
from ...protocol.logs import log, log_fault
from .. import frames, serial
from ..backends.backend import Backend, CommitInDoubt
from ..backends.sql import Db
from ..frames import InDoubt, Log, Open, Opened, Read
from ..query import IS_BRIEF
from .commit_loop import CommitLoop
from .committer import Committer
from .connection import Connection

Readers = asyncio.LifoQueue[Connection]  # the idle ones

_REPORT_READERS = 3  # so that a long report does not hold up a short one
_UPGRADED = Refusal(
    Code.GOVERNOR_STORAGE_UNAVAILABLE,
    "llm-governor was upgraded while this program was running; restart the program",
)


def run(
    reads: socket.socket,
    batches: socket.socket,
    *,
    own_process: bool,
    on_host_gone: Callable[[], object] = lambda: None,
) -> None:
    """Serve on these two sockets until the host has gone, and then settle what it left."""
    asyncio.run(Server(batches).serve(reads, own_process=own_process, on_host_gone=on_host_gone))


class Server(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, batches: socket.socket) -> None:
        self._batches = batches
        self._frames = Deframer()
        self._host_is_gone = asyncio.Event()
        self._answering: set[asyncio.Task[None]] = set()
        self._backend: Backend | None = None
        self._writer: Connection | None = None
        self._commit_loop: CommitLoop | None = None
        self._committing: asyncio.Task[None] | None = None
        self._readers: list[Connection] = []
        self._for_reports: Readers = asyncio.LifoQueue()
        self._for_brief_reads: Readers = asyncio.LifoQueue()

    async def serve(
        self, host: socket.socket, *, own_process: bool, on_host_gone: Callable[[], object]
    ) -> None:
        loop = asyncio.get_running_loop()
        await loop.connect_accepted_socket(lambda: self, host)
        if own_process:
            send = partial(self._send, frames.UNASKED)
            log.addHandler(_ToHost(lambda entry: loop.call_soon_threadsafe(send, entry)))
        heartbeat = asyncio.create_task(self._beat(os.getppid() if own_process else None))
        await self._host_is_gone.wait()
        on_host_gone()
        await self._leave()
        heartbeat.cancel()
        if not own_process:  # a process's sockets close as it ends, which is what the host awaits
            self._batches.close()
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        for body in self._frames.feed(data):
            self._answering.add(task := asyncio.create_task(self._answer(body)))
            task.add_done_callback(self._answering.discard)

    def eof_received(self) -> bool:
        self._host_is_gone.set()
        return True  # leaves the socket open

    def connection_lost(self, error: Exception | None) -> None:
        self._host_is_gone.set()

    def _send(self, number: int, message: object) -> None:
        if not self._host_is_gone.is_set():
            self._transport.write(frames.encode(number, message))

    async def _beat(self, parent: int | None) -> None:
        # A child that the host forked without Python's help may keep the socket open.
        while parent is None or os.getppid() == parent:
            self._send(frames.UNASKED, None)
            await asyncio.sleep(frames.HEARTBEAT_SECONDS)
        self._host_is_gone.set()

    async def _answer(self, body: bytearray) -> None:
        number = frames.number_of(body)
        try:
            message = frames.message_of(body)
            answer = self._read(message) if isinstance(message, Read) else self._open(message)
            self._send(number, await answer)
        except Exception as error:
            self._send(number, self._refusal_for(error))

    def _refusal_for(self, error: Exception) -> Refusal:
        backend = self._backend
        if isinstance(error, GovernorError):
            return (InDoubt if isinstance(error, CommitInDoubt) else Refusal).of(error)
        if isinstance(error, serial.ReleaseChanged) or backend is None:
            return _UPGRADED
        if not isinstance(error, backend.faults):
            log_fault("the ledger worker failed", error)
        return Refusal.of(backend.explain(error))

    async def _open(self, opening: Open) -> Opened:
        backend = self._backend = opening.location.backend(opening.settings, create=opening.create)
        committer = Committer(backend, opening)
        writer = Connection(partial(backend.connect, write=True))
        await writer.open()
        self._writer = writer
        opened = await writer.run(committer.open)
        for idle in (self._for_brief_reads, *[self._for_reports] * _REPORT_READERS):
            reader = Connection(partial(backend.connect, write=False))
            await reader.open()
            self._readers.append(reader)
            idle.put_nowait(reader)
        self._commit_loop = CommitLoop(self._batches, committer, self._refusal_for)
        self._committing = asyncio.create_task(writer.run(self._commit_loop.run))
        # Should it fail, this worker leaves, and the host starts another.
        self._committing.add_done_callback(lambda _: self._host_is_gone.set())
        return opened

    async def _read(self, read: Read) -> object:
        function = serial.named(read.query)
        is_brief = IS_BRIEF[function]

        def on_one_snapshot(db: Db) -> object:
            with db.reading(brief=is_brief):
                return function(db, *read.arguments, **read.options)

        idle = self._for_brief_reads if is_brief else self._for_reports
        reader = await idle.get()
        try:
            return None if self._host_is_gone.is_set() else await reader.run(on_one_snapshot)
        finally:
            idle.put_nowait(reader)

    async def _leave(self) -> None:
        while True:
            if self._commit_loop is not None:
                self._commit_loop.end()
            if not self._answering:
                break
            for reader in self._readers:
                reader.db.interrupt()
            await asyncio.wait(self._answering, timeout=0.05)
        for reader in self._readers:
            await reader.close()
        if self._writer is not None and self._backend is not None:
            with suppress(Exception):
                await self._writer.run(self._backend.leave)  # after the commit loop, on its thread
            await self._writer.close()


class _ToHost(logging.Handler):
    """The log goes wherever the host has configured its own to go."""

    def __init__(self, send: Callable[[Log], object]) -> None:
        super().__init__()
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        self._send(Log(record.levelno, record.getMessage(), getattr(record, "request_id", None)))
