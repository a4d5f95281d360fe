"""Reads. Each runs on one snapshot, and none blocks a commit."""

from typing import Any

from ..protocol.decision import Decision
from .sql import Db


def decisions_of(db: Db, request_id: str) -> list[Decision]:
    rows = db.records(
        "SELECT d.*, body FROM routing_decisions d JOIN candidate_sets ON digest = candidate_set"
        " WHERE request_id = ? ORDER BY fallback_index",
        request_id,
    )
    return [Decision.from_row(row, row["body"]) for row in rows]


def usage_of(db: Db, request_id: str) -> list[dict[str, Any]]:
    return db.records(
        "SELECT * FROM usage_events WHERE request_id = ? ORDER BY fallback_index", request_id
    )
