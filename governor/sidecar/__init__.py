"""`governor serve`: the governor for a harness in another process. It runs on asyncio."""

import asyncio
import os
import signal
import socket
import stat
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from ..protocol.errors import Code, GovernorError
from .connection import Connection, Opener

_MAX_CONNECTIONS = 64


async def _until_stopped(work: Awaitable[object]) -> None:
    task = asyncio.ensure_future(work)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    with suppress(asyncio.CancelledError):
        await task


async def serve_stdio(opener: Opener) -> None:
    modes = (os.fstat(stream.fileno()).st_mode for stream in (sys.stdin, sys.stdout))
    if not all(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in modes):
        why = "standard input and output must be pipes; or give --socket"
        raise GovernorError(Code.CONFIG_INVALID, why)
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
    # Frames get standard output to themselves, so that a stray print cannot break one.
    frames = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    transport, protocol = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), frames
    )
    writer = asyncio.StreamWriter(transport, protocol, None, loop)
    await _until_stopped(Connection(opener, reader, writer).run())


def _listen(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        with socket.socket(socket.AF_UNIX) as probe:
            if (
                path.exists()
                and stat.S_ISSOCK(path.lstat().st_mode)
                and probe.connect_ex(str(path))
            ):
                path.unlink()  # a dead sidecar's
        listener.bind(str(path))
        path.chmod(0o600)  # nobody can connect before it listens
    except OSError as error:
        listener.close()
        why = f"{path} cannot be used as a socket: {error.strerror or error}"
        raise GovernorError(Code.GOVERNOR_UNAVAILABLE, why) from None
    return listener


async def serve_socket(opener: Opener, path: Path, ready: Callable[[], object]) -> None:
    connections: set[asyncio.Task[None]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(connections) >= _MAX_CONNECTIONS:
            return writer.close()
        connections.add(task := asyncio.create_task(Connection(opener, reader, writer).run()))
        return task.add_done_callback(connections.discard)

    server = await asyncio.start_unix_server(accept, sock=_listen(path))
    try:
        ready()
        await _until_stopped(asyncio.Event().wait())
    finally:
        server.close()
        path.unlink(missing_ok=True)
        for task in connections:
            task.cancel()
        await asyncio.gather(*connections, return_exceptions=True)
