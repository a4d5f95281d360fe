"""What differs between the databases that can hold a ledger, apart from their SQL."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...protocol.config.settings import StorageSettings
from ...protocol.errors import GovernorError
from .. import files
from .sql import Db


class Store(ABC):
    """Its methods block, and so run on the storage threads."""

    name: str
    """For messages. It holds no secret."""
    owner: str
    """This governor, as its holds name it."""
    faults: tuple[type[Exception], ...]
    made_directory = False
    heartbeat: float | None = None
    """The most seconds between commits, if they are how others know that it is alive."""
    patience = 0.0
    """With a heartbeat: the seconds after which a server that has not answered is given up."""

    def __init__(self, settings: StorageSettings, *, create: bool) -> None:
        self._settings, self._create = settings, create

    @abstractmethod
    def connect(self, *, write: bool) -> Db: ...

    @abstractmethod
    @contextmanager
    def migrated(self, db: Db) -> Iterator[None]:
        """A transaction, alone on the ledger, that begins by bringing the schema up to date."""

    @abstractmethod
    def join(self, db: Db) -> None:
        """Become an owner. Call it within `migrated`."""

    @abstractmethod
    @contextmanager
    def committing(self, db: Db, *, alone: bool) -> Iterator[None]:
        """An owner's transaction. `alone`: no other may run beside it."""

    @abstractmethod
    def is_alive(self, db: Db, owner: str) -> bool: ...

    @abstractmethod
    def leave(self, db: Db) -> None: ...

    @abstractmethod
    def back_up(self, db: Db, target: Path) -> None:
        """Fill an empty file with a SQLite ledger."""

    @abstractmethod
    def explain(self, error: Exception) -> GovernorError:
        """One of `faults`, in words that quote no SQL."""

    def unavailable(self, cause: str) -> GovernorError:
        return files.unavailable(self.name, cause)

    def _check_version(self, stored: int, newest: int) -> None:
        if stored > newest:
            raise self.unavailable(
                f"has schema version {stored}, from a later llm-governor; upgrade the package"
            )
        if not stored and not self._create:
            raise self._missing()

    def _missing(self) -> GovernorError:
        return self.unavailable("does not exist yet; check where it is, or run `governor import`")

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except self.faults as error:
            raise self.explain(error) from None
