"""The ledger's SQL is written once, for SQLite. This says it in PostgreSQL's words."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import count

from ... import migrate
from ..sql import Bulk, Row

SCHEMA = "llm_governor"
_TYPES = {"INTEGER": "BIGINT", "BLOB": "BYTEA", "REAL": "FLOAT8", "TEXT": 'TEXT COLLATE "C"'}
_FUNCTIONS = {"json_group_array": "json_agg", "json_array": "json_build_array", "instr": "strpos"}

SUPPORT = f"""
CREATE SCHEMA IF NOT EXISTS {SCHEMA};
CREATE TABLE schema_version AS SELECT 0 AS version;
CREATE TABLE owners (id TEXT PRIMARY KEY, alive_until TIMESTAMPTZ NOT NULL, last_commit TEXT);
CREATE TABLE locks (key TEXT COLLATE "C" PRIMARY KEY);
CREATE FUNCTION min(NUMERIC, NUMERIC) RETURNS NUMERIC LANGUAGE sql AS 'SELECT least($1, $2)';
"""


@lru_cache(512)
def query(sql: str) -> str:
    numbers = count(1)
    sql = re.sub(r"\?", lambda _: f"${next(numbers)}", sql)
    return re.sub(rf"\b({'|'.join(_FUNCTIONS)})(?=\()", lambda found: _FUNCTIONS[found[0]], sql)


def definition(sql: str) -> str:
    """A statement of a migration."""
    if trigger := re.fullmatch(r"CREATE TRIGGER (\w+) (.+ ON \w+) BEGIN (.+) END;", sql):
        name, when, body = trigger.groups()
        return (
            f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql"
            f" AS $$BEGIN {body} RETURN NULL; END$$;"
            f"CREATE TRIGGER {name} {when} FOR EACH ROW EXECUTE FUNCTION {name}()"
        )
    sql = sql.replace("INTEGER PRIMARY KEY", "BIGSERIAL PRIMARY KEY").replace("WITHOUT ROWID", "")
    sql = re.sub(r"GENERATED ALWAYS AS \(.*\)", r"\g<0> STORED", sql)
    return query(re.sub(rf"\b({'|'.join(_TYPES)})\b", lambda found: _TYPES[found[0]], sql))


def bulk(statement: Bulk, rows: Sequence[Row]) -> str:
    """Its one parameter is the rows, as JSON."""
    kinds = tuple(frozenset(map(type, column)) for column in zip(*rows, strict=True))
    return _bulk(statement, kinds)


@lru_cache(512)
def _bulk(statement: Bulk, kinds: tuple[frozenset[type], ...]) -> str:
    columns = enumerate(zip(statement.columns.split(", "), kinds, strict=True))
    cells = ", ".join(f"(r->>{n})::{_type_of(name, seen)}" for n, (name, seen) in columns)
    return query(
        f"WITH batch({statement.columns}) AS MATERIALIZED"
        f" (SELECT {cells} FROM jsonb_array_elements(?::jsonb) r) {statement.statement}"
    )


def _type_of(column: str, seen: frozenset[type]) -> str:
    for kind, name in ((float, "NUMERIC"), (int, "BIGINT"), (bytes, "BYTEA"), (str, "TEXT")):
        if any(issubclass(each, kind) for each in seen):
            return name
    # It is NULL in every row.
    declared = next(table[column] for table in migrate.tables().values() if column in table)
    return _TYPES.get(declared, declared)
