"""Daily totals, so that a report never reads the usage rows.

A trigger queues each new row in `unrolled`, and they are folded in many at a time. Sums are
floating point, which cannot overflow; the exact totals are in `balances`.
"""

from ...protocol.records import AttemptKey
from ..backends.sql import Db, gathered

FOLD_ROWS = 1000

TOKENS = "(input_tokens + output_tokens + cache_read_tokens + cache_write_tokens)"
_ORDINARY = "usage_kind = 'conversation'"
_SERVED = f"{_ORDINARY} AND state = 'completed'"


def _count(condition: str) -> str:
    return f"CASE WHEN {condition} THEN 1 ELSE 0 END"


def _where(condition: str, value: str) -> str:
    return f"CASE WHEN {condition} THEN {value} ELSE 0 END"


_ANSWERED = "(state = 'completed' OR first_output_ms IS NOT NULL)"
_SENT = "state != 'not_dispatched'"
_SHARED = {
    "requests": _count(f"{_ORDINARY} AND fallback_index = 0 AND {_SENT}"),
    "attempts": _count(_SENT),
    "tokens": TOKENS,
    "nanos": "credit_nanos",
}
ROUTE_MEASURES = {
    **_SHARED,
    "visits": _count(
        f"{_ORDINARY} AND (fallback_index = 0 OR NOT EXISTS (SELECT 1 FROM usage_events e WHERE"
        " e.request_id = u.request_id AND e.fallback_index < u.fallback_index"
        " AND e.route_id = u.route_id))"
    ),
    "served": _count(_SERVED),
    "completed": _count("state = 'completed'"),
    "fallbacks": _count("fallback_index > 0"),
    "first_fallbacks": _count("fallback_index = 1"),
    "answered": _count(_ANSWERED),
    "unmeasured": _count(f"{_ANSWERED} AND usage_missing = 1"),
    "latency_ms": _where("state = 'completed'", "latency_ms"),
    "baseline_nanos": _where("usage_kind != 'classifier'", "baseline_nanos"),
    "quality": _where(_SERVED, "coalesce(quality, 0)"),
    "baseline_quality": _where(_SERVED, "coalesce(baseline_quality, 0)"),
}
_TWO_DIGITS = " ".join(
    f"WHEN latency_ms < {100 * step} THEN latency_ms / {step} * {step}"
    for step in (1, 10, 100, 1000)
)
_TABLES = {
    "daily_users": ({"user_id": "user_id"}, _SHARED, "true"),
    "daily_routes": (
        {"mode": "CASE WHEN usage_kind = 'classifier' THEN 'auto' ELSE routing_mode END"},
        ROUTE_MEASURES,
        _SENT,
    ),
    "daily_latencies": (
        {"ms": f"CASE {_TWO_DIGITS} ELSE latency_ms / 10000 * 10000 END"},
        {"attempts": "1"},
        "state = 'completed'",
    ),
}


def _add(db: Db, which: str, sign: int, *parameters: object) -> None:
    for table, (key, measures, condition) in _TABLES.items():
        ((name, value),) = key.items()
        sums = ", ".join(f"sum({sign}.0 * {measure})" for measure in measures.values())
        additions = ", ".join(f"{m} = {table}.{m} + excluded.{m}" for m in measures)
        db.run(
            f"INSERT INTO {table} (day, route_id, {name}, {', '.join(measures)})"
            f" SELECT day, route_id, {value}, {sums} FROM usage_events u"
            f" WHERE {which} AND {condition} GROUP BY 1, 2, 3"
            f" ON CONFLICT (day, {name}, route_id) DO UPDATE SET {additions}",
            *parameters,
        )


def fold(db: Db, most: int) -> bool:
    """Returns whether more are left."""
    oldest = f"SELECT id FROM unrolled ORDER BY id LIMIT {most}"
    ids = gathered(db.value(f"SELECT json_group_array(id) FROM ({oldest}) oldest"))
    if ids:
        which, bounds = "id BETWEEN ? AND ?", [min(ids), max(ids)]
        if bounds[1] - bounds[0] >= len(ids):  # another host may yet commit an id in a gap
            which, bounds = f"id IN ({', '.join(map(str, ids))})", []
        _add(db, which, 1, *bounds)
        db.run(f"DELETE FROM unrolled WHERE {which}", *bounds)
    return len(ids) == most


def take_back(db: Db, key: AttemptKey) -> None:
    """For a row that is about to be replaced."""
    db.lock_totals(wait=True)
    row = "id IN (SELECT id FROM usage_events WHERE request_id = ? AND fallback_index = ?)"
    if not db.run(f"DELETE FROM unrolled WHERE {row} RETURNING id", *key):
        _add(db, row, -1, *key)
