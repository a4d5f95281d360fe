"""The front door."""

import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from datetime import datetime
from pathlib import Path
from weakref import WeakValueDictionary

import anyio

from .actors.clock import Clock
from .actors.faults import log
from .actors.replies import Future
from .actors.supervisor import Supervisor
from .actors.system import System
from .admin import Admin
from .config_file import ConfigSource, load_config
from .protocol.config import Config
from .protocol.errors import Code, GovernorError
from .protocol.messages import Classify, OpenSession
from .protocol.records import OpenedSession
from .protocol.values import ID_RULE, Classification, Prompt, is_id
from .request import Cursor
from .runtime import Runtime
from .session import Session
from .storage.ledger import Ledger


class Governor:
    """Get one from `open_governor`, and use it on the event loop that opened it."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._cursors: WeakValueDictionary[str, Cursor] = WeakValueDictionary()
        self.admin = Admin(runtime)
        self.supervisor: Supervisor = runtime.supervisor

    async def session(
        self,
        id: str,
        *,
        user: str | None = None,
        headers: Mapping[str, str] | None = None,
        peer: str | None = None,
    ) -> Session:
        """Open or resume a session. The host vouches for `user`; else the provider decides."""
        for name, value in (("session", id), ("user", "unnamed" if user is None else user)):
            if not is_id(value):
                empty = isinstance(value, str) and not value.strip()
                code = Code.IDENTITY_REQUIRED if empty else Code.IDENTITY_INVALID
                raise GovernorError(code, f"a {name} id is {ID_RULE}")
        reply: Future[OpenedSession] = self._runtime.expect()
        self._runtime.system.identity.send(OpenSession(reply, id, user, headers, peer))
        opened = await reply.get()
        cursor = self._cursors.get(id)
        if cursor is None:
            cursor = self._cursors[id] = Cursor(self._runtime, opened)
        else:
            cursor.resume(opened)
        return Session(cursor)

    async def classify(self, prompt: str | Prompt) -> Classification:
        """What the local stages make of a prompt. Nothing is charged or stored."""
        prompt = prompt if isinstance(prompt, Prompt) else Prompt(prompt)
        reply: Future[Classification] = self._runtime.expect()
        self._runtime.system.classifier.send(Classify(reply, prompt))
        return await reply.get()


@asynccontextmanager
async def open_governor(
    config: ConfigSource,
    *,
    database: str | os.PathLike[str] | None = None,
    harness: object = None,
    clock: Callable[[], datetime] | None = None,
) -> AsyncIterator[Governor]:
    """Run a governor for the length of the block.

    `config` is a YAML file's path or a mapping. `database` overrides its `storage.path`.
    `clock` returns an aware datetime, and is the source of every wall time.
    """
    loaded = load_config(config)
    timer = Clock(clock)
    ledger = Ledger(_ledger_path(loaded, database), loaded.settings.storage.lock_timeout_ms / 1000)
    system = System(loaded.settings, ledger, timer)
    # Errors are carried past the task group, which would wrap them in an ExceptionGroup.
    error: BaseException | None = None
    try:
        await ledger.open(loaded, timer.now())
        if ledger.config_changed:
            log.warning(
                "%s differs from the policy in %s, which stays in force; change it through "
                "governor.admin",
                loaded.source,
                ledger.path,
            )
        async with anyio.create_task_group() as tasks:
            runtime = Runtime(system, tasks)
            runtime.supervisor.start(tasks)
            try:
                yield Governor(runtime)
            except BaseException as raised:
                error = raised
            try:
                with anyio.CancelScope(shield=True):
                    await runtime.close(patient=error is None or isinstance(error, Exception))
            except BaseException as raised:
                error = error or raised
    finally:
        system.close()
        with anyio.CancelScope(shield=True):
            await ledger.close()
    if error is not None:
        raise error


def _ledger_path(config: Config, database: str | os.PathLike[str] | None) -> Path:
    name = config.settings.storage.path if database is None else os.fspath(database)
    if not name or "://" in name or Path(name).name == ":memory:":
        raise GovernorError(Code.CONFIG_INVALID, "the ledger must be the path of a SQLite file")
    return Path(name).expanduser().resolve()
