"""A ledger on PostgreSQL."""

from contextlib import contextmanager
from decimal import Decimal
from functools import cached_property

import psycopg

from llm_governor.storage import migrate
from llm_governor.storage.backends.postgres import dialect
from support import World


class PostgresWorld(World):
    kind = "postgres"

    def __init__(self, folder, server):
        super().__init__(folder)
        self.server, self.database = server, server.url()
        self.sql("DROP SCHEMA IF EXISTS llm_governor CASCADE")

    @cached_property
    def _witness(self):
        return psycopg.connect(
            self.server.url(),
            autocommit=True,
            options="-c search_path=llm_governor",
            cursor_factory=psycopg.RawCursor,
            row_factory=psycopg.rows.dict_row,
            prepare_threshold=None,
        )

    def close(self):
        if witness := vars(self).pop("_witness", None):
            witness.close()

    def sql(self, query, *parameters):
        cursor = self._witness.execute(dialect.query(query), parameters)
        return [
            {name: float(cell) if isinstance(cell, Decimal) else cell for name, cell in row.items()}
            for row in (cursor if cursor.description else ())
        ]

    def is_decided(self, request_id, index):
        query = "SELECT 1 FROM routing_decisions WHERE request_id = ? AND fallback_index = ?"
        return bool(self.sql(query, request_id, index))

    def everything_stored(self):
        return [str(self.sql(f"SELECT * FROM {table}")) for table in migrate.tables()]

    def outlast_leases(self):
        self.sql("DELETE FROM owners")

    @contextmanager
    def rival(self):
        with psycopg.connect(self.server.url()) as db:
            yield lambda: db.execute("LOCK llm_governor.ledger")
