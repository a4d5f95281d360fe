"""The running system as the front door sees it: asking, settling, and closing in order."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol, TypeVar

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint, current_token

from ..actors.runtime.actor import CLOSING
from ..actors.runtime.faults import log, log_fault
from ..actors.runtime.replies import Future
from ..actors.supervisor import Supervisor
from ..actors.system import System
from ..protocol.commands import Command, Flush
from ..protocol.errors import Code, GovernorError, Refusal
from ..protocol.messages import Classify, Reply
from ..protocol.values import Classification, Prompt
from ..storage.backends.sql import Db
from ..storage.tables import affinity as ties

T = TypeVar("T")

_FLUSH_TRIES = 3
_QUIET_TURNS = 2  # since trio may run the closing task first in a turn
_MOST_WARNINGS = 20
_RECENT_TIES = 10_000


class OpenAttempt(Protocol):
    def abandon(self) -> None: ...


class Runtime:
    def __init__(self, system: System, tasks: TaskGroup) -> None:
        self.system = system
        self.supervisor = Supervisor(system)
        self.replies = system.replies
        self.attempts: set[OpenAttempt] = set()
        self.streams: dict[int, object] = {}  # held from their start to their end
        self.idle: anyio.Event | None = None
        system.background = tasks
        self._host = current_token()
        self._closed = False
        self._quiet_turns = 0  # kept here, since a cancellation may cut each one short
        self._ties: OrderedDict[str, str] = OrderedDict()
        self._warned: set[str] = set()
        self._room = system.settings.runtime.max_in_flight

    def expect(self, request_id: str | None = None) -> Future[T]:
        """A place for one more question. This is the bound on every mailbox."""
        if self.system.closing:
            raise CLOSING.error(request_id)
        if self.supervisor.down:
            raise next(iter(self.supervisor.down.values())).error(request_id)
        if len(self.replies.owed) + len(self.attempts) >= self._room:
            why = f"{self._room} requests are in flight; wait, or raise runtime.max_in_flight"
            raise Refusal(Code.GOVERNOR_UNAVAILABLE, why, 1.0).error(request_id)
        return Future(self.replies)

    def post(self, make: Callable[[Reply[T]], Command], *, has_place: bool = False) -> Future[T]:
        """`has_place`: it is for a request that is in flight, and so was counted at the door."""
        admitted = has_place and not self.system.closing
        reply: Future[T] = Future(self.replies) if admitted else self.expect()
        self.system.writer.send(make(reply))
        return reply

    async def command(self, make: Callable[[Reply[T]], Command]) -> T:
        return await self.post(make).get()

    async def classify(self, prompt: Prompt) -> Classification:
        reply: Future[Classification] = self.expect()
        self.system.classifier.send(Classify(reply, prompt))
        return await reply.get()

    async def read(self, query: Callable[[Db], T], *, brief: bool = False) -> T:
        if self.system.closing:
            raise CLOSING.error()
        return await self.system.ledger.read(query, brief=brief)

    def note_tie(self, key: str, route: str) -> None:
        """The ledger learns of it only with the charge, and the next request may come sooner."""
        self._ties[key] = route
        if len(self._ties) > _RECENT_TIES:
            self._ties.popitem(last=False)

    async def tied_route(self, key: str) -> str | None:
        return self._ties.get(key) or await self.read(lambda db: ties.route_of(db, key), brief=True)

    def warn_once(self, message: str) -> None:
        """Of a likely slip in the host's code, which would otherwise go unnoticed."""
        if message not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(message)
            log.warning("%s", message)

    def soon(self, callback: Callable[[], object]) -> None:
        """For finalizers, which may run on any thread and in the middle of anything."""
        with suppress(anyio.RunFinishedError):
            self._host.try_run_sync_soon(lambda: self._closed or callback())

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
        if not system.closing:
            system.closing = True
            # A restart hands these their parked messages, which they now refuse.
            for name in ("identity", "classifier", "router", "quota"):
                self.supervisor.kill(name)
            if patient and self.attempts:
                self.idle = anyio.Event()
                with anyio.move_on_after(system.settings.runtime.close_timeout_ms / 1000):
                    await self.idle.wait()
        # A caller that was just granted has neither a reply owed nor an attempt, until it runs.
        while self._quiet_turns < _QUIET_TURNS or self.attempts or self.replies.owed:
            self._quiet_turns = 0 if self.attempts or self.replies.owed else self._quiet_turns + 1
            for attempt in list(self.attempts):
                attempt.abandon()
            for reply in list(self.replies.owed):
                await reply.wait()
            await checkpoint()
        await self._store_kept()

    def stop(self) -> None:
        self._closed = True
        self.supervisor.stop()
        self.system.background.cancel_scope.cancel()

    async def _store_kept(self) -> None:
        desk = self.system.desk
        for _ in range(_FLUSH_TRIES):
            if desk.kept:
                reply: Future[None] = Future(self.replies)
                self.system.writer.send(Flush(reply))
                await reply.wait()
        if desk.kept:
            cause = desk.fault.message if desk.fault else "the writer failed"
            why = f"{cause}; {len(desk.kept)} finished calls were not recorded"
            log.error("%s", why)
            raise GovernorError(Code.GOVERNOR_STORAGE_UNAVAILABLE, why)
