"""The front door."""

import os
import shlex
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import anyio
from attrs import evolve

from ..actors.classifier.model import load_model
from ..actors.identity.providers import identifier_for
from ..actors.runtime.actor import CLOSING
from ..actors.runtime.backend import to_the_end
from ..actors.runtime.clock import Clock
from ..actors.runtime.events import Subscription
from ..actors.runtime.faults import log
from ..actors.supervisor import Supervisor
from ..actors.system import System
from ..admin import Admin
from ..admin.config_file import ConfigSource, load_config
from ..protocol.config import edits
from ..protocol.config.catalogue import Catalogue
from ..protocol.config.settings import Config, IdentitySettings, is_postgres_url
from ..protocol.errors import Code, rival_owner
from ..protocol.host import Extensions, Harness
from ..protocol.values import Classification, Prompt, check_count
from ..storage.backends.location import store_for
from ..storage.ledger import Ledger
from . import conversation_log
from .consult import consult
from .runtime import Runtime
from .session import Session, Sessions


class Governor:
    """Get one from `open_governor`, and use it on the event loop that opened it."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._sessions = Sessions(runtime)
        self._listing = anyio.Lock()  # so that a slow, older answer cannot replace a newer one
        self.admin = Admin(runtime)
        self.supervisor: Supervisor = runtime.supervisor

    async def session(
        self,
        id: str,
        *,
        user: str | None = None,
        headers: Mapping[str, str] | None = None,
        peer: str | None = None,
        parent: str | None = None,
    ) -> Session:
        """Open or resume a session.

        The host vouches for `user`. With `headers` and `peer`, the identity provider decides.
        A child takes the identity of the session named `parent`. With none of these, a stored
        binding stands.
        """
        return await self._sessions.open(id, user, headers, peer, parent)

    def subscribe(self, buffer: int = 10_000) -> Subscription:
        """Decision, usage and breaker events from now on. A full buffer drops them."""
        check_count("buffer", buffer, 1)
        if self._runtime.system.closing:
            raise CLOSING.error()
        return Subscription(self._runtime.system.subscribers, buffer)

    async def refresh_catalogue(self) -> None:
        """Ask the harness for its models again. If that fails, the last answer stays in force."""
        system = self._runtime.system
        if (listing := system.harness.catalogue) is not None:
            async with self._listing:
                system.catalogue = await system.callbacks.ask(
                    "the harness's catalogue", Code.PROVIDER_UNAVAILABLE, Catalogue.of, listing
                )

    async def classify(self, prompt: str | Prompt) -> Classification:
        """What the local stages make of a prompt. Nothing is charged or stored."""
        return await self._runtime.classify(
            prompt if isinstance(prompt, Prompt) else Prompt(prompt)
        )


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
    return _Opening(_open(lambda: load_config(config), database, harness, extensions, clock))


class _Opening(AbstractAsyncContextManager[Governor]):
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
async def open_admin(
    config: ConfigSource | None = None,
    *,
    database: str | os.PathLike[str] | None = None,
    create: bool = False,
) -> AsyncIterator[Admin]:
    """The admin service alone, beside whatever harness runs on the same ledger."""

    def load() -> Config:
        loaded = load_config({} if config is None else config)
        local = IdentitySettings(local_user_id=loaded.settings.identity.local_user_id)
        return evolve(loaded, settings=evolve(loaded.settings, identity=local))

    async with _open(load, database, create=create, quiet=True) as governor:
        if config is None:
            governor.admin.config_notice = None
        yield governor.admin


@asynccontextmanager
async def _open(
    load: Callable[[], Config],
    database: str | os.PathLike[str] | None,
    harness: Harness | None = None,
    extensions: Extensions | None = None,
    clock: Callable[[], datetime] | None = None,
    *,
    create: bool = True,
    quiet: bool = False,
) -> AsyncIterator[Governor]:
    loaded = load()
    harness, extensions, timer = harness or Harness(), extensions or Extensions(), Clock(clock)
    if not isinstance(harness, Harness) or not isinstance(extensions, Extensions):
        raise TypeError("pass harness=Harness(...) and extensions=Extensions(...)")
    if harness.recovery_owners:
        raise rival_owner(", ".join(harness.recovery_owners))
    identify = identifier_for(loaded.settings, extensions.identity, timer)
    model = load_model(loaded.settings.classifier.model_path)
    ledger = Ledger(store_for(loaded.settings.storage, database, create=create), timer.now)
    system = System(loaded.settings, ledger, timer, harness, extensions)
    system.identify, system.classify_text = identify, model.classify
    # Errors are carried past the task group, which would wrap them in an ExceptionGroup.
    error: BaseException | None = None
    try:
        await ledger.open(loaded)
        if ledger.store.made_directory:  # as a misspelt path would, with every quota unspent
            log.warning("made a new ledger, in a new directory: %s", ledger.name)
        async with anyio.create_task_group() as tasks:
            runtime = Runtime(system, tasks)
            system.consult = partial(consult, runtime)
            runtime.supervisor.start(tasks)
            try:
                governor = Governor(runtime)
                if ledger.last_imported != edits.fingerprint(loaded.policy):
                    governor.admin.config_notice = _notice(loaded, database)
                    if not quiet:
                        log.warning("%s", governor.admin.config_notice)
                await governor.refresh_catalogue()
                await conversation_log.reconcile(runtime)
                yield governor
            except BaseException as raised:
                error = raised
            try:
                patient = error is None or isinstance(error, Exception)
                error = await to_the_end(partial(runtime.close, patient=patient)) or error
            except BaseException as raised:
                error = error or raised
            runtime.stop()
    finally:
        system.close()
        error = await to_the_end(ledger.close) or error
    if error is not None:
        raise error


def check_config(config: ConfigSource) -> Config:
    """Load it, and the files that it names."""
    loaded = load_config(config)
    load_model(loaded.settings.classifier.model_path)
    if loaded.settings.identity.jwt_key_file:
        identifier_for(loaded.settings, None, Clock(None))
    return loaded


def _notice(config: Config, database: str | os.PathLike[str] | None) -> str:
    how = "call admin.import_policy()"
    if Path(config.source).is_absolute():
        shown = "URL" if is_postgres_url(database) else shlex.quote(str(database))
        where = "" if database is None else f" --database {shown}"
        how = f"run: governor import --config {shlex.quote(config.source)}{where}"
    return (
        f"{config.source} differs from the policy in the ledger, "
        f"which stays in force; to apply it, {how}"
    )
