"""Which database a config or an argument names."""

import os
import re
from pathlib import Path

from ...protocol.config.settings import StorageSettings, is_postgres_url
from ...protocol.errors import Code, GovernorError
from ..files import expanded
from .backend import Store
from .sqlite import SqliteStore

Database = str | os.PathLike[str] | None


def local_path(settings: StorageSettings, database: Database) -> Path:
    """The ledger's file, or where that would be if the ledger were not on a server."""
    name = settings.path if database is None or is_postgres_url(database) else os.fspath(database)
    if not name or re.match(r"[\w+]{2,}:/", name) or Path(name).name == ":memory:":
        why = "the ledger must be the path of a SQLite file, or a postgresql:// URL"
        raise GovernorError(Code.CONFIG_INVALID, why)
    return expanded(name).resolve()


def store_for(settings: StorageSettings, database: Database, *, create: bool) -> Store:
    url = settings.url if database is None else database
    if not is_postgres_url(url):
        return SqliteStore(local_path(settings, database), settings, create=create)
    try:
        from .postgres import PostgresStore
    except ImportError:
        why = 'a ledger on PostgreSQL needs: pip install "llm-governor[postgres]"'
        raise GovernorError(Code.CONFIG_INVALID, why) from None
    return PostgresStore(str(url), settings, create=create)
