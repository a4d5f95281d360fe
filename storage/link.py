"""The host's end of the socket to one worker. Nothing here blocks."""

from collections.abc import Callable
from time import monotonic

import anyio
import anyio.lowlevel

from ..protocol.framing import Deframer
from . import frames
from .launch import WorkerHandle, about_python

_READ_BYTES = 2**18
_START_SECONDS = 15.0  # until its first heartbeat
_SILENCE_SECONDS = 3.0
_LEAVING_SECONDS = 5.0
_REAPING_TRIES = 1000


class Link:
    def __init__(self, *, on_thread: bool) -> None:
        self.worker = WorkerHandle(on_thread=on_thread)
        self.has_spoken = False
        self._socket = self.worker.socket
        self._frames = Deframer()
        self._unsent = bytearray()
        self._has_unsent = anyio.Event()
        self._silence = 0.0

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

    def _receive(self) -> bytes | None:
        """Empty at the end, and None if there is nothing yet."""
        try:
            return self._socket.recv(_READ_BYTES)
        except BlockingIOError:
            return None
        except OSError:
            return b""

    async def run(self, on_frame: Callable[[bytearray], None], on_tick: Callable[[], None]) -> None:
        """Until the worker dies or falls silent. If this is cancelled, it can be called again."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._keep_sending)
            tasks.start_soon(self._watch, tasks.cancel_scope, on_tick)
            await self._keep_receiving(on_frame)
            tasks.cancel_scope.cancel()

    async def _keep_receiving(self, on_frame: Callable[[bytearray], None]) -> None:
        while True:
            await anyio.wait_readable(self._socket)
            if (data := self._receive()) == b"":
                return
            self.has_spoken, self._silence = True, 0
            for body in self._frames.feed(data or b""):
                on_frame(body)

    async def _keep_sending(self) -> None:
        while True:
            while self._unsent:
                await anyio.wait_writable(self._socket)
                self._flush()
            self._has_unsent = anyio.Event()
            await self._has_unsent.wait()

    async def _watch(self, life: anyio.CancelScope, on_tick: Callable[[], None]) -> None:
        """Ends `life` if the worker's heartbeat stops, as when it gets SIGSTOP."""
        while self._silence < (_SILENCE_SECONDS if self.has_spoken else _START_SECONDS):
            began = monotonic()  # not the loop's clock, which a test may have mocked
            await anyio.sleep(frames.HEARTBEAT_SECONDS)
            on_tick()
            if self.worker.is_process:
                # Time in which the host itself was busy or suspended does not count.
                self._silence += min(monotonic() - began, frames.HEARTBEAT_SECONDS)
        self.worker.kill()
        life.cancel()

    async def leave(self) -> None:
        """Let the worker settle and close the database. If this is cancelled, call it again."""
        self.worker.ask_to_leave()
        deadline = monotonic() + _LEAVING_SECONDS
        while self._receive() != b"" and monotonic() < deadline:
            with anyio.move_on_after(frames.HEARTBEAT_SECONDS):
                await anyio.wait_readable(self._socket)

    async def reap(self) -> None:
        """Make sure that the worker has ended, which is at most a moment away."""
        for tries in range(_REAPING_TRIES):
            if self.worker.wait(0.001):
                return
            if tries >= 20 or self.has_spoken:  # or else its exit status may say why it failed
                self.worker.kill()
            await anyio.lowlevel.checkpoint()

    def start_failure(self) -> str | None:
        """Why the worker, which has ended, never began to serve. None if it was killed."""
        if self.has_spoken:
            return None
        if self._silence >= _START_SECONDS:
            return about_python(f"did not answer in {_START_SECONDS:.0f} s")
        return self.worker.exit_cause()
