"""The thread that runs one async governor."""

import asyncio
import threading
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, suppress
from typing import TypeVar

from ..core.governor import Governor
from .portal import Portal, callers_context

T = TypeVar("T")

# A forked child never takes its parent's out of this. So it never finalizes their loops and
# tasks, which share an epoll descriptor with the parent.
_running: set["GovernorThread"] = set()


class GovernorThread:
    """Enters `opening` on a new thread, and stays inside it until `close`."""

    def __init__(self, opening: AbstractAsyncContextManager[Governor]) -> None:
        self._opened: Future[Governor] = Future()
        self._ended: Future[None] = Future()
        self._stop = asyncio.Event()
        self._cause: BaseException | None = None
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(self._serve(opening), context=callers_context())
        self._thread = threading.Thread(target=self._run, name="llm-governor", daemon=True)
        self.portal = Portal(self._loop, self._thread)
        _running.add(self)
        self._thread.start()
        self.governor = self._wait_for(self._opened)

    def close(self, cause: BaseException | None) -> None:
        """Close the governor and end the thread. `cause` is what ended the caller's block."""
        self._cause = cause
        with suppress(RuntimeError):  # the loop has closed, and `_ended` says why
            self._loop.call_soon_threadsafe(self._stop.set)
        self._wait_for(self._ended)
        self._thread.join()

    def _wait_for(self, outcome: Future[T]) -> T:
        """After Ctrl-C, or a failure, the thread has ended when this raises."""
        try:
            return outcome.result()
        except BaseException:
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._task.cancel)
            self._thread.join()
            raise

    def _run(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop):  # cancels what is left
                try:
                    self._loop.run_until_complete(self._task)
                finally:
                    self.portal.close()
        except BaseException as error:
            (self._ended if self._opened.done() else self._opened).set_exception(error)
        else:
            self._ended.set_result(None)
        finally:
            _running.discard(self)

    async def _serve(self, opening: AbstractAsyncContextManager[Governor]) -> None:
        self._opened.set_result(await opening.__aenter__())
        try:
            await self._stop.wait()
        finally:
            cause, self._cause = self._cause, None
            if cause is None:
                await opening.__aexit__(None, None, None)
            else:
                await opening.__aexit__(type(cause), cause, cause.__traceback__)
