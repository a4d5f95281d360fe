"""What the attempt loop shares between its requests, and closing the governor in order."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol

import anyio
from anyio.lowlevel import current_token

from ..actors.system import System
from ..protocol.logs import log, log_fault
from ..storage.tables import affinity
from .fitting import Lessons

_MOST_WARNINGS = 20
_RECENT_AFFINITIES = 10_000


class OpenAttempt(Protocol):
    def abandon(self) -> None: ...


class Runtime:
    def __init__(self, system: System) -> None:
        self.system, self.clock = system, system.clock
        self.streams: dict[int, object] = {}  # held from their start to their end
        self.lessons: Lessons = {}  # what routes have rejected
        self._attempts: set[OpenAttempt] = set()
        self._idle: anyio.Event | None = None
        self._host = current_token()
        self._affinities: OrderedDict[str, str] = OrderedDict()
        self._warned: set[str] = set()

    def began(self, attempt: OpenAttempt) -> None:
        self._attempts.add(attempt)

    def ended(self, attempt: OpenAttempt) -> None:
        self._attempts.discard(attempt)
        if self._idle is not None and not self._attempts:
            self._idle.set()

    def note_affinity(self, key: str, route: str) -> None:
        """The ledger learns of it only with the charge, and the next request may come sooner."""
        self._affinities[key] = route
        if len(self._affinities) > _RECENT_AFFINITIES:
            self._affinities.popitem(last=False)

    async def route_that_made(self, key: str) -> str | None:
        return self._affinities.get(key) or await self.system.reader.read(affinity.route_of, key)

    def warn_once(self, message: str) -> None:
        """Of a likely slip in the host's code, which would otherwise go unnoticed."""
        if message not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(message)
            log.warning("%s", message)

    def soon(self, callback: Callable[[], object]) -> None:
        """For finalizers, which may run on any thread and in the middle of anything."""
        supervisor = self.system.supervisor
        if not self.system.is_inherited:
            with suppress(anyio.RunFinishedError):
                self._host.try_run_sync_soon(lambda: supervisor.is_stopped or callback())

    def clean_up(self, work: Callable[[], Awaitable[object]]) -> None:
        """Run `work` in a task of the governor's, for a caller that can no longer await it."""

        async def guarded() -> None:
            try:
                await work()
            except Exception as error:
                log_fault("a clean-up failed", error)

        self.system.background.start_soon(guarded)

    async def close(self, *, patient: bool) -> None:
        """Refuse new work, let the calls in flight end, and store everything.

        If this is cancelled, call it again: it then waits for no call.
        """
        system = self.system
        if system.supervisor.is_stopped or system.is_inherited:
            return  # no actor would answer
        patient = patient and not system.is_closing
        await system.stop_admitting()
        if patient and self._attempts:
            self._idle = anyio.Event()
            with anyio.move_on_after(system.settings.runtime.close_timeout_ms / 1000):
                await self._idle.wait()
        left = list(self._attempts)
        for attempt in left:
            attempt.abandon()
        await system.store_everything(has_new_charges=bool(left))
