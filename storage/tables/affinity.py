"""Which provider made a response id or a signed piece of reasoning. Only a hash of it is kept."""

from collections.abc import Iterable

from ...protocol.records import Charge
from ..backends.sql import Bulk, Db

_REMEMBER = Bulk(
    "tie, request, attempt",
    "INSERT INTO ties SELECT tie, route_id, created_at FROM batch CROSS JOIN routing_decisions"
    " WHERE request_id = request AND fallback_index = attempt ON CONFLICT DO NOTHING",
)


def remember(db: Db, charges: Iterable[Charge]) -> None:
    db.bulk(_REMEMBER, [(tie, c.request_id, c.fallback_index) for c in charges for tie in c.ties])


def route_of(db: Db, tie: str) -> str | None:
    route: str | None = db.value("SELECT route_id FROM ties WHERE key = ?", tie)
    return route
