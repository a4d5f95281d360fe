"""The host's end of one socket to the worker. Nothing here blocks."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress

import anyio
from anyio.lowlevel import current_token

from ..protocol.framing import Deframer

_READ_BYTES = 2**16


class Channel:
    def __init__(self, end: socket.socket) -> None:
        end.setblocking(False)
        self._socket = end
        self._frames = Deframer()
        self._unsent = bytearray()
        self._has_unsent = anyio.Event()

    def send(self, frame: bytes) -> None:
        was_empty = not self._unsent
        self._unsent += frame
        if was_empty:
            self._flush()
            if self._unsent:
                self._has_unsent.set()

    def _flush(self) -> None:
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:  # the worker has died, which reading will find
            self._unsent.clear()

    async def keep_sending(self) -> None:
        """Whatever the socket had no room for."""
        while True:
            while self._unsent:
                await anyio.wait_writable(self._socket)
                self._flush()
            self._has_unsent = anyio.Event()
            await self._has_unsent.wait()

    async def keep_receiving(self, on_frame: Callable[[bytearray], None]) -> None:
        """Until the other end closes. If this is cancelled, it can be called again."""
        loop = current_token().native_token
        if isinstance(loop, asyncio.SelectorEventLoop):
            return await self._receive_by_callback(loop, on_frame)
        while True:
            await anyio.wait_readable(self._socket)
            if not self._pass_on(on_frame):
                return None

    async def _receive_by_callback(
        self, loop: asyncio.AbstractEventLoop, on_frame: Callable[[bytearray], None]
    ) -> None:
        """On asyncio, `wait_readable` registers the socket anew for each wait, and that slows a
        lone caller."""
        ended: asyncio.Future[None] = loop.create_future()

        def on_readable() -> None:
            try:
                if not ended.done() and not self._pass_on(on_frame):
                    ended.set_result(None)
            except Exception as error:
                ended.set_exception(error)

        loop.add_reader(descriptor := self._socket.fileno(), on_readable)
        try:
            await ended
        finally:
            loop.remove_reader(descriptor)

    def _pass_on(self, on_frame: Callable[[bytearray], None]) -> bool:
        """False at the end."""
        data = self._receive(_READ_BYTES)
        for body in self._frames.feed(data or b""):
            on_frame(body)
        return data != b""

    async def drain(self) -> None:
        """Until the other end closes. It reads first, so it ends even if every wait is cut off."""
        while self._receive(_READ_BYTES) != b"":
            await anyio.wait_readable(self._socket)

    def _receive(self, size: int, flags: int = 0) -> bytes | None:
        """Empty at the end, and None if there is nothing yet."""
        try:
            return self._socket.recv(size, flags)
        except BlockingIOError:
            return None
        except OSError:
            return b""

    def has_unread(self) -> bool:
        return bool(self._receive(1, socket.MSG_PEEK))

    def shut(self, how: int) -> None:
        with suppress(OSError):
            self._socket.shutdown(how)
