"""`holds`: a row for each attempt in flight, with the governor that owns it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from attrs import frozen

from ...protocol.canonical import weights_from
from ...protocol.quota.holds import Hold
from ...protocol.quota.limits import Limits
from ...protocol.quota.prices import MAX_NANOS, price, weigh
from ...protocol.quota.tasks import TaskKey, TaskStep
from ...protocol.records import NOT_DISPATCHED, AttemptKey, Bill
from ...protocol.values import Usage
from ..backends.sql import Bulk, Db, gathered
from .decisions import limits_from

_INSERT = Bulk("request_id, fallback_index, owner, nanos", "INSERT INTO holds SELECT * FROM batch")
_RELEASE = Bulk(
    "request, attempt",
    "DELETE FROM holds WHERE (request_id, fallback_index) IN (SELECT * FROM batch)",
)
_NAMES = (
    *("request", "attempt", "nanos", "limits", "d.user_id", "route_id", "day", "family"),
    *("d.task_scope", "parent_request_id", "pending.owner", "context_tokens", "tokens_per_credit"),
    *("weights", "multiplier_ppm", "baseline_weights", "baseline_ppm"),
)
_REBUILD = Bulk(
    "request, attempt",
    f"SELECT {', '.join(_NAMES)} FROM batch"
    " JOIN routing_decisions d ON d.request_id = request AND d.fallback_index = attempt"
    " LEFT JOIN holds h ON h.request_id = request AND h.fallback_index = attempt"
    " LEFT JOIN pending_decisions pending"
    "  ON pending.request_id = request AND pending.fallback_index = attempt"
    " LEFT JOIN sessions s ON s.id = d.session_id",
)


@frozen
class Unfinished:
    """An attempt that nobody will report on, as its decision tells of it."""

    key: AttemptKey
    hold: Hold  # enough of it to release it
    estimate: Bill


def insert(db: Db, held: Iterable[tuple[AttemptKey, Hold]], owner: str) -> None:
    db.bulk(_INSERT, [(*key, owner, hold.nanos) for key, hold in held])


def release(db: Db, keys: Sequence[AttemptKey]) -> None:
    db.bulk(_RELEASE, keys)


def owners(db: Db) -> list[str]:
    return [owner for (owner,) in db.run("SELECT DISTINCT owner FROM holds")]


def of_owner(db: Db, owner: str) -> list[AttemptKey]:
    query = "SELECT json_group_array(json_array(request_id, fallback_index)) FROM holds"
    return [AttemptKey(*key) for key in gathered(db.value(f"{query} WHERE owner = ?", owner))]


def unfinished(db: Db, keys: Sequence[AttemptKey]) -> list[Unfinished]:
    rows = (dict(zip(_NAMES, row, strict=True)) for row in db.bulk(_REBUILD, keys))
    return [
        Unfinished(AttemptKey(row["request"], row["attempt"]), _hold(row), _estimate(row))
        for row in rows
    ]


def _hold(row: Mapping[str, Any]) -> Hold:
    names, task = limits_from(row["limits"]), None
    if row["d.task_scope"] is not None and row["family"] is not None:
        key = TaskKey(row["family"], row["d.task_scope"])
        task = TaskStep(key, row["parent_request_id"] or row["request"])
    return Hold(
        limits=Limits.recorded(names, user=row["d.user_id"], route=row["route_id"], day=row["day"]),
        nanos=row["nanos"] or 0,
        tokens=row["context_tokens"],
        task=task,
    )


def _estimate(row: Mapping[str, Any]) -> Bill:
    """The provider was probably sent the context. What it wrote back is unknown."""
    if row["pending.owner"] is not None:
        return NOT_DISPATCHED  # no call is made until the conversation's log has the decision
    usage = Usage(input_tokens=row["context_tokens"], estimated=True)

    def cost(weights: str, ppm: str) -> int:
        weighted = weigh(usage.counts, weights_from(row[weights]))
        return min(price(weighted, row[ppm], row["tokens_per_credit"]), MAX_NANOS)

    return Bill(
        state="indeterminate",
        usage=usage,
        credit_nanos=cost("weights", "multiplier_ppm"),
        baseline_nanos=cost("baseline_weights", "baseline_ppm"),
        usage_missing=True,
    )
