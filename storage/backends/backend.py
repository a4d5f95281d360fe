"""What differs between the databases that can hold a ledger, apart from their SQL."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from ...protocol.config.settings import StorageSettings
from ...protocol.errors import Code, GovernorError
from .. import migrate
from .sql import Db

MISSING = "does not exist yet; check where it is, or run `governor import`"
IN_USE = "is in use; stop its governors first"


def unavailable(name: object, cause: str) -> GovernorError:
    return GovernorError(Code.GOVERNOR_STORAGE_UNAVAILABLE, f"the ledger {name} {cause}")


class CommitInDoubt(GovernorError):
    """A commit may or may not have taken place."""

    def __init__(self, name: str) -> None:
        cause = "was lost during a commit; see the audit log before you repeat a change"
        super().__init__(*unavailable(name, cause).args)


class Backend(ABC):
    """Its methods block, and so run on the worker's connection threads."""

    faults: tuple[type[Exception], ...]
    """What the database's driver raises."""
    heartbeat: float | None = None
    """The most seconds between commits, if they are how others know that the owner is alive."""
    host_lock: str | None = None
    """A file that the host locks, if that is how others know."""
    made_directory = False

    def __init__(self, name: str, settings: StorageSettings, *, create: bool) -> None:
        self.name, self._settings, self._create = name, settings, create

    @abstractmethod
    def connect(self, *, write: bool) -> Db: ...

    @abstractmethod
    def join(self, db: Db, owner: str) -> None:
        """Become an owner of holds, and migrate. If the schema is current, this locks nothing."""

    @abstractmethod
    def leave(self, db: Db) -> None:
        """Stop being an owner, and close the connection. The readers are closed by then."""

    @abstractmethod
    def is_alive(self, db: Db, owner: str) -> bool: ...

    @abstractmethod
    def committing(self, db: Db, *, exclusive: bool) -> AbstractContextManager[None]:
        """An owner's transaction. `exclusive`: no other may run beside it."""

    def upkeep(self, db: Db) -> None:  # noqa: B027
        """Called between commits."""

    @abstractmethod
    def migrating(self, db: Db) -> AbstractContextManager[None]:
        """An exclusive transaction that begins by bringing the schema up to date."""

    @abstractmethod
    def replacing(self, label: str) -> AbstractContextManager[tuple[Db, str]]:
        """Gives an empty ledger to fill, and says where the present one will be kept.

        The new one takes its place if the block ends well. Raises if a governor is running.
        """

    @abstractmethod
    def outage(self, error: Exception) -> str | None:
        """The cause, if `error` means that the ledger can take no write at all."""

    def explain(self, error: Exception) -> GovernorError:
        """In words that quote no SQL and no value."""
        if isinstance(error, GovernorError):
            return error
        name = getattr(error, "sqlite_errorname", type(error).__name__)
        return self.unavailable(self.outage(error) or f"failed with {name}")

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except self.faults as error:
            raise self.explain(error) from None

    def unavailable(self, cause: str) -> GovernorError:
        return unavailable(self.name, cause)

    def _is_current(self, version: int) -> bool:
        """Raises if a ledger of this schema version cannot be opened."""
        if version > len(migrate.MIGRATIONS):
            raise self.unavailable(
                f"has schema version {version}, from a later llm-governor; upgrade the package"
            )
        if not version and not self._create:
            raise self.unavailable(MISSING)
        return version == len(migrate.MIGRATIONS)
