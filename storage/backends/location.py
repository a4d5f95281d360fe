"""Which database a config or an argument names."""

import os
import re
from pathlib import Path

from attrs import field, frozen

from ...protocol.config.settings import StorageSettings, is_postgres_url
from ...protocol.errors import Code, GovernorError
from ..files import expanded
from .backend import Backend, unavailable

Database = str | os.PathLike[str] | None


@frozen
class Location:
    address: str = field(repr=False)  # an absolute path, or a URL that may hold a password

    @classmethod
    def of(cls, settings: StorageSettings, database: Database) -> "Location":
        url = settings.url if database is None else database
        return cls(str(url if is_postgres_url(url) else local_path(settings, database)))

    @property
    def is_server(self) -> bool:
        return is_postgres_url(self.address)

    @property
    def name(self) -> str:
        """For messages. It holds no secret."""
        return "on PostgreSQL" if self.is_server else self.address

    def unavailable(self, cause: str) -> GovernorError:
        return unavailable(self.name, cause)

    def backend(self, settings: StorageSettings, *, create: bool) -> Backend:
        """Only the worker and the command line call this."""
        if not self.is_server:
            from .sqlite import SqliteBackend

            return SqliteBackend(Path(self.address), settings, create=create)
        try:
            from .postgres import PostgresBackend
        except ImportError:
            why = 'a ledger on PostgreSQL needs: pip install "llm-governor[postgres]"'
            raise GovernorError(Code.CONFIG_INVALID, why) from None
        return PostgresBackend(self.address, self.name, settings, create=create)


def local_path(settings: StorageSettings, database: Database) -> Path:
    """The ledger's file, or where that would be if the ledger were not on a server."""
    name = settings.path if database is None or is_postgres_url(database) else os.fspath(database)
    if not name or re.match(r"[\w+]{2,}:/", name) or Path(name).name == ":memory:":
        why = "the ledger must be the path of a SQLite file, or a postgresql:// URL"
        raise GovernorError(Code.CONFIG_INVALID, why)
    return expanded(name).resolve()
