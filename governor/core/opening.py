"""Opening a governor, and closing it again."""

import os
import shlex
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import anyio
from attrs import evolve

from ..actors.classifier.model import load_model
from ..actors.identity.providers import identifier_for
from ..actors.runtime.clock import Clock
from ..actors.runtime.event_loop import to_the_end
from ..actors.system import System
from ..admin import Admin
from ..admin.access import ConfigNotice, os_user
from ..admin.config_file import ConfigSource, load_config
from ..protocol.commands import AuditEntry, ChangePolicy
from ..protocol.config import edits, fingerprint
from ..protocol.config.policy import Policy
from ..protocol.config.settings import Config, IdentitySettings, is_postgres_url
from ..protocol.errors import rival_owner
from ..protocol.host import Extensions, Harness
from ..protocol.logs import log
from ..storage.backends.backend import MISSING
from ..storage.backends.location import Database, Location
from ..storage.client import Ledger
from ..storage.tables import policies
from . import classifier_calls, conversation_log
from .governor import Governor
from .runtime import Runtime


def open_governor(
    config: ConfigSource,
    *,
    database: str | os.PathLike[str] | None = None,
    harness: Harness | None = None,
    extensions: Extensions | None = None,
    clock: Callable[[], datetime] | None = None,
) -> AbstractAsyncContextManager[Governor]:
    """Run a governor for the length of the block.

    `config` is a YAML file's path or a mapping. `database`, a path or a PostgreSQL URL,
    overrides its `storage`.
    `clock` returns an aware datetime, and is the source of every wall time.
    """
    load = partial(load_config, config)
    return _AsyncOnly(_open(load, database, harness=harness, extensions=extensions, clock=clock))


@asynccontextmanager
async def open_admin(
    config: ConfigSource | None = None,
    *,
    database: str | os.PathLike[str] | None = None,
    create: bool = False,
    on_thread: bool = False,
) -> AsyncIterator[Admin]:
    """The admin service alone, beside whatever harness runs on the same ledger.

    `on_thread` is `storage.worker: thread`, which opens sooner.
    """

    def load() -> Config:
        loaded = load_config({} if config is None else config)
        settings = loaded.settings
        local = IdentitySettings(local_user_id=settings.identity.local_user_id)
        storage = evolve(settings.storage, worker="thread") if on_thread else settings.storage
        return evolve(loaded, settings=evolve(settings, identity=local, storage=storage))

    opening = _open(load, database, create=create, has_config=config is not None, quiet=True)
    async with opening as governor:
        yield governor.admin


def check_config(config: ConfigSource) -> Config:
    """Load it, and the files that it names."""
    loaded = load_config(config)
    load_model(loaded.settings.classifier.model_path)
    if loaded.settings.identity.jwt_key_file:
        identifier_for(loaded.settings, None, Clock(None))
    return loaded


class _AsyncOnly(AbstractAsyncContextManager[Governor]):
    """Says what to do instead, to a caller that writes a plain `with`."""

    def __init__(self, opened: AbstractAsyncContextManager[Governor]) -> None:
        self._opened = opened

    async def __aenter__(self) -> Governor:
        return await self._opened.__aenter__()

    async def __aexit__(self, *ending: Any) -> bool | None:
        return await self._opened.__aexit__(*ending)

    def __enter__(self, *_: object) -> NoReturn:
        raise TypeError("use `async with`, or else llm_governor.blocking.open_governor")

    __exit__ = __enter__


@asynccontextmanager
async def _open(
    load: Callable[[], Config],
    database: Database,
    *,
    harness: Harness | None = None,
    extensions: Extensions | None = None,
    clock: Callable[[], datetime] | None = None,
    create: bool = True,
    has_config: bool = True,
    quiet: bool = False,
) -> AsyncIterator[Governor]:
    config = load()
    harness, extensions, timer = harness or Harness(), extensions or Extensions(), Clock(clock)
    if not isinstance(harness, Harness) or not isinstance(extensions, Extensions):
        raise TypeError("pass harness=Harness(...) and extensions=Extensions(...)")
    if harness.recovery_owners:
        raise rival_owner(", ".join(harness.recovery_owners))
    storage, tasks = config.settings.storage, anyio.create_task_group()
    ledger = Ledger(Location.of(storage, database), storage, timer.now, create=create)
    system = System(
        settings=config.settings,
        ledger=ledger,
        clock=timer,
        harness=harness,
        extensions=extensions,
        background=tasks,
    )
    runtime = Runtime(system)
    # Errors are carried past the task group, which would wrap them in an ExceptionGroup.
    error: BaseException | None = None
    try:
        async with tasks:
            system.supervisor.start(tasks)
            tasks.start_soon(classifier_calls.serve, runtime)
            try:
                opened = await ledger.opened()
                if opened.made_directory:  # as a misspelt path would, with every quota unspent
                    log.warning("made a new ledger, in a new directory: %s", ledger.location.name)
                if not ledger.policy.current.revision:
                    await _seed(system, config, create=create)
                notice = await _notice(ledger, config, database) if has_config else None
                if notice and not quiet:
                    log.warning("%s", notice.text)
                governor = Governor(runtime, Admin(system, notice))
                await governor.refresh_catalogue()
                await conversation_log.reconcile(system, opened.unconfirmed)
                yield governor
            except BaseException as raised:
                error = raised
            try:
                patient = error is None or isinstance(error, Exception)
                error = await to_the_end(partial(runtime.close, patient=patient)) or error
            except BaseException as raised:
                error = error or raised
            system.supervisor.stop()
            tasks.cancel_scope.cancel()
    finally:
        if not system.is_inherited:
            error = await to_the_end(ledger.close) or error
        system.close()
    if error is not None:
        raise error


async def _seed(system: System, config: Config, *, create: bool) -> None:
    """Only an empty ledger takes the config's policy. Of several processes, the first wins."""
    if not create:
        raise system.ledger.location.unavailable(MISSING)
    empty = Policy()
    await system.commit(
        ChangePolicy(
            audit=AuditEntry(os_user(), "seed", config.source),
            stamp=empty.stamp,
            changes=list(edits.differences(empty, config.policy)),
            fingerprint=fingerprint.fingerprint(config.policy),
        )
    )


async def _notice(ledger: Ledger, config: Config, database: Database) -> ConfigNotice | None:
    """If the config's policy has changed since it was last imported."""
    imported = await ledger.read(policies.imported_fingerprint)
    if fingerprint.matches(imported, config.policy):
        return None
    how = "call admin.import_policy()"
    if Path(config.source).is_absolute():
        shown = "URL" if is_postgres_url(database) else shlex.quote(str(database))
        where = "" if database is None else f" --database {shown}"
        how = f"run: governor import --config {shlex.quote(config.source)}{where}"
    text = (
        f"{config.source} differs from the policy in the ledger, "
        f"which stays in force; to apply it, {how}"
    )
    return ConfigNotice(text, imported)
