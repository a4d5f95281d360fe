"""Reports, from the daily totals."""

from collections import defaultdict
from typing import Any

from ...protocol.quota.prices import NANOS
from ..backends.sql import Db
from ..query import query
from .listings import Days
from .rollups import ROUTE_MEASURES

MIN_SAMPLES = 100
MAX_UNMEASURED = 0.05
TOP_USERS = 200

Json = dict[str, Any]
_IN_DAYS = "day BETWEEN ? AND ?"


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _counts(sums: Json, requests: str = "requests") -> Json:
    return {
        "requests": round(sums[requests]),
        "attempts": round(sums["attempts"]),
        "tokens": round(sums["tokens"]),
        "credits": sums["nanos"] / NANOS,
    }


def _outcomes(sums: Json) -> Json:
    return _counts(sums) | {
        "mean_credits": _share(sums["nanos"] / NANOS, sums["requests"]),
        "success_rate": _share(sums["served"], sums["requests"]),
        "fallback_rate": _share(sums["first_fallbacks"], sums["requests"]),
    }


def _saving(auto: Json) -> Json:
    hidden = None
    if auto["requests"] < MIN_SAMPLES:
        hidden = "too_few_samples"
    elif auto["unmeasured"] > MAX_UNMEASURED * auto["answered"]:
        hidden = "usage_missing"
    cost = None if hidden else _share(auto["nanos"], auto["baseline_nanos"])
    return {
        "samples": round(auto["requests"]),
        "hidden": hidden,
        "estimated_credit_saving": None if cost is None else 1 - cost,
        "configured_quality_retention": (
            None if hidden else _share(auto["quality"], auto["baseline_quality"])
        ),
    }


def _p95_latencies(db: Db, days: Days) -> dict[str, int]:
    return dict(
        db.run(
            "SELECT route_id, min(ms) FROM (SELECT route_id, ms,"
            " sum(sum(attempts)) OVER (PARTITION BY route_id ORDER BY ms) up_to,"
            " sum(sum(attempts)) OVER (PARTITION BY route_id) overall"
            f" FROM daily_latencies WHERE {_IN_DAYS} GROUP BY route_id, ms) ranks"
            " WHERE up_to >= 0.95 * overall GROUP BY route_id",
            *days,
        )
    )


def _by_user(db: Db, days: Days, user: str | None) -> list[Json]:
    users: dict[str, Json] = {}
    these = f"FROM daily_users WHERE {_IN_DAYS}" + (" AND user_id = ?" if user else "")
    parameters = (*days, user) if user else days
    for row in db.records(
        "WITH pairs AS (SELECT user_id, route_id, sum(requests) requests, sum(attempts) attempts,"
        f" sum(tokens) tokens, sum(nanos) nanos {these} GROUP BY user_id, route_id)"
        " SELECT * FROM pairs WHERE user_id IN (SELECT user_id FROM pairs GROUP BY user_id"
        f" ORDER BY sum(nanos) DESC, user_id LIMIT {TOP_USERS})",
        *parameters,
    ):
        sums = users.setdefault(row["user_id"], defaultdict(float, model_mix={}))
        sums["model_mix"][row["route_id"]] = round(row["attempts"])
        for name in ("requests", "attempts", "tokens", "nanos"):
            sums[name] += row[name]
    return _dearest_first(
        [{"user_id": name, **_counts(s), "model_mix": s["model_mix"]} for name, s in users.items()]
    )


def _dearest_first(rows: list[Json]) -> list[Json]:
    return sorted(rows, key=lambda row: -row["credits"])


@query
def report(db: Db, days: Days, user: str | None) -> Json:
    if user is not None:  # the other totals are not kept by user
        return {**days._asdict(), "by_user": _by_user(db, days, user)}

    def grouped(key: str) -> dict[str, Json]:
        sums = ", ".join(f"sum({name}) AS {name}" for name in ROUTE_MEASURES)
        rows = db.records(
            f"SELECT {key} AS name, {sums} FROM daily_routes WHERE {_IN_DAYS} GROUP BY 1", *days
        )
        return {row["name"]: row for row in rows}

    modes, p95 = grouped("mode"), _p95_latencies(db, days)
    total = {name: sum(sums[name] for sums in modes.values()) for name in ROUTE_MEASURES}
    models = [
        {
            "route": route,
            **_counts(sums, "visits"),
            "success_rate": _share(sums["completed"], sums["attempts"]),
            "fallback_rate": _share(sums["fallbacks"], sums["attempts"]),
            "mean_latency_ms": _share(sums["latency_ms"], sums["completed"]),
            "p95_latency_ms": p95.get(route),
        }
        for route, sums in grouped("route_id").items()
    ]
    return {
        **days._asdict(),
        "total": _outcomes(total),
        "saving": _saving(modes.get("auto") or dict.fromkeys(ROUTE_MEASURES, 0)),
        "by_day": [{"day": day, **_counts(sums)} for day, sums in sorted(grouped("day").items())],
        "by_user": _by_user(db, days, user),
        "by_model": _dearest_first(models),
        "by_mode": [{"mode": mode, **_outcomes(sums)} for mode, sums in modes.items()],
    }


@query
def users_page(db: Db, period: str, user: str | None, after: str, limit: int) -> list[Json]:
    """Those with a policy or with spending in the period, by id."""
    test, name = (">", after) if user is None else ("=", user)
    return db.records(
        "SELECT ids.user_id, display_name, email, coalesce(spent_nanos, 0) spent_nanos,"
        " coalesce(granted_nanos, 0) granted_nanos FROM ("
        " SELECT * FROM (SELECT name user_id FROM policy WHERE kind = 'users'"
        f"  AND body IS NOT NULL AND name {test} ? ORDER BY name LIMIT ?) named"
        " UNION SELECT * FROM (SELECT name FROM balances WHERE period = ? AND kind = 'user'"
        f"  AND name {test} ? ORDER BY name LIMIT ?) spending"
        ") ids LEFT JOIN people ON people.user_id = ids.user_id"
        " LEFT JOIN balances ON period = ? AND kind = 'user' AND name = ids.user_id"
        " ORDER BY ids.user_id LIMIT ?",
        *(name, limit, period, name, limit, period, limit),
    )
