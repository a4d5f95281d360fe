"""The way from any thread onto the loop of an anyio portal.

`BlockingPortal.call` wakes the loop and builds two futures for each call, and each request makes
two calls. Here all the calls that are waiting share one wake-up.
"""

import asyncio
import gc
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from inspect import iscoroutine
from typing import Any

from anyio.from_thread import BlockingPortal

from ..protocol.errors import CLOSING


class _Call:
    __slots__ = ("context", "error", "pending", "task", "value", "work")

    task: "asyncio.Task[None]"
    value: Any

    def __init__(self, work: Callable[[], Any]) -> None:
        self.work, self.context = work, copy_context()
        self.error: BaseException | None = None
        self.pending = threading.Lock()
        self.pending.acquire()

    def start(self) -> None:
        self.task = asyncio.create_task(self.run(), context=self.context)
        self.task.add_done_callback(self.finish)

    async def run(self) -> None:
        result = self.work()
        self.value = await result if iscoroutine(result) else result

    def finish(self, task: "asyncio.Task[None]") -> None:
        self.error = CLOSING.error() if task.cancelled() else task.exception()
        del self.task
        self.pending.release()

    def cancel(self) -> None:
        if hasattr(self, "task"):
            self.task.cancel()


class Portal:
    def __init__(self, portal: BlockingPortal) -> None:
        self._loop: asyncio.AbstractEventLoop = portal.call(asyncio.get_running_loop)
        self._guard = threading.Lock()
        self._waiting: list[_Call] = []
        self._closed = False
        self._collector: int | None = None  # the thread that is collecting garbage
        gc.callbacks.append(self._note_collection)

    def _note_collection(self, phase: str, _: object) -> None:
        self._collector = threading.get_ident() if phase == "start" else None

    @property
    def is_collecting(self) -> bool:
        """A finalizer runs in the middle of anything, perhaps the very work that it would await."""
        return self._collector == threading.get_ident()

    def call(self, work: Callable[[], Any]) -> Any:
        call = _Call(work)
        if self.is_collecting:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(call.start)
            return None
        with self._guard:
            if self._closed:
                raise CLOSING.error()
            if not self._waiting:
                self._loop.call_soon_threadsafe(self._start)
            self._waiting.append(call)
        try:
            call.pending.acquire()
        except BaseException:  # Ctrl-C
            self._loop.call_soon_threadsafe(call.cancel)
            raise
        if call.error is not None:
            try:
                raise call.error
            finally:
                call.error = None
        return call.value

    def _start(self) -> None:
        with self._guard:
            calls, self._waiting = self._waiting, []
        for call in calls:
            call.start()

    def close(self) -> None:
        with self._guard:
            self._closed = True
        gc.callbacks.remove(self._note_collection)
