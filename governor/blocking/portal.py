"""Calling into an asyncio loop from any other thread.

anyio's `BlockingPortal` wakes the loop and builds two futures for each call. Here the calls that
are waiting share one wake-up, which serves 16% more requests a second (BlockingSdk-chat in
bench/adapters.py).

Nothing here takes a shared lock, since a finalizer may make a call in the middle of another.
"""

import asyncio
import sys
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context, copy_context
from inspect import iscoroutine
from typing import Any, TypeVar, overload

from ..protocol.errors import CLOSING

T = TypeVar("T")


def callers_context() -> Context:
    """A copy of the caller's context variables, for a task on the loop."""
    context = copy_context()
    if sniffio := sys.modules.get("sniffio"):  # if the caller is under trio, anyio would use that
        context.run(sniffio.current_async_library_cvar.set, "asyncio")
    return context


class _Call:
    """One piece of work, and its outcome. `pending` is held until there is one."""

    __slots__ = ("context", "error", "pending", "task", "value", "work")

    def __init__(self, work: Callable[[], object]) -> None:
        self.work, self.context = work, callers_context()
        self.task: asyncio.Task[None] | None = None
        self.value: object = None
        self.error: BaseException | None = None
        self.pending = threading.Lock()
        self.pending.acquire()

    def start(self) -> None:
        self.task = asyncio.create_task(self._run(), context=self.context)
        self.task.add_done_callback(self._finish)

    async def _run(self) -> None:
        result = self.work()
        self.value = await result if iscoroutine(result) else result

    def _finish(self, task: "asyncio.Task[None]") -> None:
        self.task = None
        self.error = CLOSING.error() if task.cancelled() else task.exception()
        self.pending.release()

    def refuse(self) -> None:
        self.error = CLOSING.error()
        self.pending.release()

    def result(self) -> object:
        if self.error is None:
            return self.value
        try:
            raise self.error
        finally:
            self.error = None  # or its traceback would make a cycle


class Portal:
    """Runs work on `loop`, which `thread` runs."""

    def __init__(self, loop: asyncio.AbstractEventLoop, thread: threading.Thread) -> None:
        self._loop, self._thread = loop, thread
        self._waiting: deque[_Call] = deque()
        self._woken = self._closed = False

    @property
    def on_loop_thread(self) -> bool:
        """Whether the caller is on the loop's own thread, and so cannot wait for it."""
        return threading.get_ident() == self._thread.ident and not self._closed

    @overload
    def call(self, work: Callable[[], Awaitable[T]]) -> T: ...

    @overload
    def call(self, work: Callable[[], T]) -> T: ...

    def call(self, work: Callable[[], Any]) -> Any:
        """Run `work`, await it if it is async, and return its result. Ctrl-C cancels it."""
        if self.on_loop_thread:
            raise RuntimeError("an async callback cannot use the blocking governor that called it")
        call = _Call(work)
        try:
            self._submit(call)
            call.pending.acquire()
        except BaseException:
            self._soon(self._cancel, call)
            raise
        return call.result()

    def send(self, work: Callable[[], object], *, wait_seconds: float = 0) -> None:
        """Run `work` and ignore its outcome. Any thread may call this, the loop's own included."""
        call = _Call(work)
        self._submit(call)
        if not self.on_loop_thread:
            call.pending.acquire(timeout=wait_seconds)

    def close(self) -> None:
        """Refuse the calls that have not started, and all later ones."""
        self._closed = True
        self._take_waiting(_Call.refuse)

    def _submit(self, call: _Call) -> None:
        self._waiting.append(call)
        if self._closed:
            self._take_waiting(_Call.refuse)
        elif not self._woken:
            self._woken = True
            self._soon(self._start_waiting)

    def _start_waiting(self) -> None:
        self._woken = False
        self._take_waiting(_Call.refuse if self._closed else _Call.start)

    def _take_waiting(self, action: Callable[[_Call], None]) -> None:
        with suppress(IndexError):
            while True:
                action(self._waiting.popleft())

    def _cancel(self, call: _Call) -> None:
        self._start_waiting()  # Ctrl-C may have come before the loop was woken
        if call.task is not None:
            call.task.cancel()

    def _soon(self, callback: Callable[..., object], *arguments: object) -> None:
        with suppress(RuntimeError):  # the loop has closed, and `close` refused the call
            self._loop.call_soon_threadsafe(callback, *arguments)
