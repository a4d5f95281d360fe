"""The host's link to one worker: its two sockets, and a watch on its heartbeat."""

import socket
import threading
from collections.abc import Callable
from functools import partial

import anyio
from anyio.lowlevel import checkpoint

from .channel import Channel
from .frames import HEARTBEAT_SECONDS
from .launch import WorkerHandle, about_python

# How long the worker may be silent: until its first heartbeat, after that, and while it leaves.
_START_SECONDS, _SILENCE_SECONDS, _LEAVING_SECONDS = 15.0, 3.0, 5.0
_REAPING_TRIES = 1000


class Link:
    def __init__(self, *, on_thread: bool) -> None:
        self.worker = WorkerHandle(on_thread=on_thread)
        self.reads, self.batches = Channel(self.worker.reads), Channel(self.worker.batches)
        self._has_spoken = self._is_leaving = self._timed_out = False
        self._silence = 0.0
        # A thread, since a test's mock clock would race through any timer of the event loop.
        self._has_ended = threading.Event()
        self._watchdog = threading.Thread(
            target=self._watch, name="llm-governor-watch", daemon=True
        )
        self._watchdog.start()

    async def run(self, on_frame: Callable[[bytearray], None]) -> None:
        """Until the worker dies or falls silent. If this is cancelled, it can be called again."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.reads.keep_sending)
            tasks.start_soon(self.batches.keep_sending)
            tasks.start_soon(self.reads.keep_receiving, partial(self._hear, on_frame))
            await self.batches.keep_receiving(on_frame)
            tasks.cancel_scope.cancel()
        await self.reads.keep_receiving(partial(self._hear, on_frame))  # its last words

    def _hear(self, on_frame: Callable[[bytearray], None], body: bytearray) -> None:
        self._has_spoken, self._silence = True, 0
        on_frame(body)

    def _watch(self) -> None:
        """Ends a worker whose heartbeat has stopped, as when it gets SIGSTOP.

        It counts its own waits, so the time in which the whole machine was asleep does not count.
        """
        while not self._has_ended.wait(HEARTBEAT_SECONDS):
            has_unread = self.reads.has_unread()  # then it is the host that is busy
            if self._is_leaving or (self.worker.is_process and not has_unread):
                self._silence += HEARTBEAT_SECONDS
            patience = _SILENCE_SECONDS if self._has_spoken else _START_SECONDS
            if self._silence > (_LEAVING_SECONDS if self._is_leaving else patience):
                self._timed_out = True
                self.worker.kill()
                self.reads.shut(socket.SHUT_RDWR)
                self.batches.shut(socket.SHUT_RDWR)
                return

    def ask_to_leave(self) -> None:
        """The worker then settles what is in flight, closes the database and ends."""
        if not self._is_leaving:
            self._is_leaving, self._silence = True, 0
            self.batches.shut(socket.SHUT_WR)
            self.reads.shut(socket.SHUT_WR)

    async def leave(self) -> None:
        """If this is cancelled, call it again."""
        self.ask_to_leave()
        await self.reads.drain()

    async def close(self) -> str | None:
        """Once the sockets have ended. Says why the worker never began to serve, if it knows."""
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
