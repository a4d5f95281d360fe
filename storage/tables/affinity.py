"""`ties`: which route made a response id or a signed piece of reasoning, by a hash of it."""

from collections.abc import Iterable

from ...protocol.records import Charge
from ..backends.sql import Bulk, Db
from ..query import brief_query

_REMEMBER = Bulk(
    "tie, request, attempt",
    "INSERT INTO ties SELECT tie, route_id, created_at FROM batch CROSS JOIN routing_decisions"
    " WHERE request_id = request AND fallback_index = attempt ON CONFLICT DO NOTHING",
)


def remember(db: Db, charges: Iterable[Charge]) -> None:
    db.bulk(_REMEMBER, [(key, *charge.key) for charge in charges for key in charge.affinity_keys])


@brief_query
def route_of(db: Db, key: str) -> str | None:
    route: str | None = db.value("SELECT route_id FROM ties WHERE key = ?", key)
    return route
