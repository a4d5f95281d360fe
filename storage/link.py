"""The host's end of the socket to one worker. Nothing here blocks the event loop."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress

import anyio
from anyio.lowlevel import checkpoint

from ..protocol.framing import Deframer
from .frames import HEARTBEAT_SECONDS
from .launch import WorkerHandle, about_python

_READ_BYTES = 2**18
# How long the worker may be silent: until its first heartbeat, after that, and while it leaves.
_START_SECONDS, _SILENCE_SECONDS, _LEAVING_SECONDS = 15.0, 3.0, 5.0
_REAPING_TRIES = 1000


class Link:
    def __init__(self, *, on_thread: bool) -> None:
        self.worker = WorkerHandle(on_thread=on_thread)
        self._socket = self.worker.socket
        self._frames = Deframer()
        self._unsent = bytearray()
        self._has_unsent = anyio.Event()
        self._has_spoken = self._is_leaving = self._timed_out = False
        self._silence = 0.0
        # A thread, since a test's mock clock would race through any timer of the event loop.
        self._has_ended = threading.Event()
        self._watchdog = threading.Thread(
            target=self._watch, name="llm-governor-watch", daemon=True
        )
        self._watchdog.start()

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
        except OSError:  # it has died, which reading will find
            self._unsent.clear()

    def _receive(self, size: int = _READ_BYTES, flags: int = 0) -> bytes | None:
        """Empty at the end, and None if there is nothing yet."""
        try:
            return self._socket.recv(size, flags)
        except BlockingIOError:
            return None
        except OSError:
            return b""

    async def run(self, on_frame: Callable[[bytearray], None]) -> None:
        """Until the worker dies or falls silent. If this is cancelled, it can be called again."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._keep_sending)
            await self._keep_receiving(on_frame)
            tasks.cancel_scope.cancel()

    async def _keep_receiving(self, on_frame: Callable[[bytearray], None]) -> None:
        while True:
            await anyio.wait_readable(self._socket)
            if (data := self._receive()) == b"":
                return
            self._has_spoken, self._silence = True, 0
            for body in self._frames.feed(data or b""):
                on_frame(body)

    async def _keep_sending(self) -> None:
        while True:
            while self._unsent:
                await anyio.wait_writable(self._socket)
                self._flush()
            self._has_unsent = anyio.Event()
            await self._has_unsent.wait()

    def _watch(self) -> None:
        """Ends a worker whose heartbeat has stopped, as when it gets SIGSTOP.

        It counts its own waits, so the time in which the whole machine was asleep does not count.
        """
        while not self._has_ended.wait(HEARTBEAT_SECONDS):
            has_unread = self._receive(1, socket.MSG_PEEK)  # then it is the host that is busy
            if self._is_leaving or (self.worker.is_process and not has_unread):
                self._silence += HEARTBEAT_SECONDS
            patience = _SILENCE_SECONDS if self._has_spoken else _START_SECONDS
            if self._silence > (_LEAVING_SECONDS if self._is_leaving else patience):
                self._timed_out = True
                self.worker.kill()
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)
                return

    async def leave(self) -> None:
        """Let the worker settle and close the database. If this is cancelled, call it again."""
        if not self._is_leaving:
            self._is_leaving, self._silence = True, 0
            self.worker.ask_to_leave()
        while self._receive() != b"":
            await anyio.wait_readable(self._socket)

    async def close(self) -> str | None:
        """Once the socket has ended. Says why the worker never began to serve, if it knows."""
        for tries in range(_REAPING_TRIES):
            if self.worker.wait(0.001):
                break
            if tries >= 100 or self._has_spoken:  # or else its exit status may give the cause
                self.worker.kill()
            await checkpoint()
        self._has_ended.set()
        self._watchdog.join()
        failure = None if self._has_spoken else self.worker.exit_cause()
        if self._timed_out and not self._has_spoken:
            failure = about_python(f"did not answer in {_START_SECONDS:.0f} s")
        self.worker.close()
        return failure
