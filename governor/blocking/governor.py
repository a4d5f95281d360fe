"""The governor itself, for a synchronous program."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from datetime import datetime
from functools import partial
from types import TracebackType
from typing import Any, Self

from attrs import evolve

from ..actors import supervisor
from ..actors.runtime import events
from ..admin.config_file import ConfigSource, load_config
from ..core import governor, opening
from ..protocol.config.settings import Config, is_postgres_url
from ..protocol.errors import CLOSING, GovernorError
from ..protocol.events import Event
from ..protocol.host import Extensions, Harness
from ..storage.files import expanded
from .admin import Admin
from .processes import PerProcess
from .session import Session
from .thread import GovernorThread
from .wrapper import Wrapper, blocking, parameters_of

_Database = str | os.PathLike[str] | None


class Governor(Wrapper[governor.Governor]):
    """Get one from `open_governor`. Any thread may use it, and so may a forked child."""

    def __init__(self, thread: PerProcess[GovernorThread]) -> None:
        own = thread.get().governor
        super().__init__(thread, own, lambda: thread.get().governor)
        self.admin = Admin(thread, own.admin, lambda: thread.get().governor.admin)
        """The admin service, with every capability."""
        self.supervisor = Supervisor(
            thread, own.supervisor, lambda: thread.get().governor.supervisor
        )
        """What restarts the actors."""

    classify = blocking(governor.Governor.classify)
    refresh_catalogue = blocking(governor.Governor.refresh_catalogue)

    @parameters_of(governor.Governor.session)
    def session(self, /, *arguments: Any, **options: Any) -> Session:
        opened = self._call(lambda wrapped: wrapped.session(*arguments, **options))
        return Session(self._thread, opened)

    @parameters_of(governor.Governor.subscribe)
    def subscribe(self, /, *arguments: Any, **options: Any) -> "Subscription":
        def subscribe() -> events.Subscription:
            return self._call(lambda wrapped: wrapped.subscribe(*arguments, **options))

        return Subscription(self._thread, subscribe(), subscribe)


class Supervisor(Wrapper[supervisor.Supervisor]):
    """Restarts each actor alone when it dies. Get one from `Governor.supervisor`."""

    kill = blocking(supervisor.Supervisor.kill)

    @property
    def restarts(self) -> dict[str, int]:
        """How often each actor has been restarted, by its name."""
        return self._wrapped.get().restarts


class Subscription(Wrapper[events.Subscription], Iterator[Event]):
    """`with governor.subscribe() as events: for event in events: ...`

    A forked child gets the events of its own calls, from its first use of this on.
    """

    @property
    def dropped(self) -> int:
        """How many events found the buffer full."""
        return self._wrapped.get().dropped

    end = blocking(events.Subscription.end)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if (wrapped := self._wrapped.existing()) is not None:
            self._thread.get().portal.send(wrapped.__exit__)

    def __next__(self) -> Event:
        try:
            event = self._call(_next_event)
        except GovernorError:  # the governor has closed
            event = None
        if event is None:
            raise StopIteration
        return event


async def _next_event(subscription: events.Subscription) -> Event | None:
    return await anext(subscription, None)


def open_governor(
    config: ConfigSource,
    *,
    database: _Database = None,
    harness: Harness | None = None,
    extensions: Extensions | None = None,
    clock: Callable[[], datetime] | None = None,
) -> AbstractContextManager[Governor, None]:
    """As `llm_governor.open_governor`, with no `async` or `await` anywhere.

    A forked child that uses the governor opens one of its own, on the same ledger and with the
    config as it was first read. Leaving the block closes only that of the process that leaves.
    """
    start = partial(opening._open, harness=harness, extensions=extensions, clock=clock)
    return _Opening(config, database, start)


class _Opening(AbstractContextManager[Governor, None]):
    """A class, since a generator would also close the governor when it was finalized."""

    _thread: PerProcess[GovernorThread]

    def __init__(
        self, config: ConfigSource, database: _Database, start: Callable[..., Any]
    ) -> None:
        self._config, self._database, self._start = config, database, start
        self._closed = False

    def __enter__(self) -> Governor:
        loaded, database = load_config(self._config), self._database
        first = GovernorThread(self._start(lambda: loaded, database))
        if database is not None and not is_postgres_url(database):
            database = expanded(database).resolve()  # a child may be in another directory

        def open_in_child() -> GovernorThread:
            if self._closed:
                raise CLOSING.error()
            return GovernorThread(self._start(partial(_with_worker_process, loaded), database))

        self._thread = PerProcess(first, open_in_child)
        return Governor(self._thread)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._closed = True
        if (own := self._thread.existing()) is not None:
            own.close(error)


def _with_worker_process(config: Config) -> Config:
    """A worker on a thread would share SQLite's inherited record of its locks, and lose charges."""
    storage = evolve(config.settings.storage, worker="process")
    return evolve(config, settings=evolve(config.settings, storage=storage))
