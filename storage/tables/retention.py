"""Deleting old records, a small batch at a time. No balance and no daily total changes."""

from collections import Counter
from typing import Any

from ...protocol.config.policy import Policy
from ...protocol.quota.prices import MAX_NANOS
from ..backends.sql import Db

BATCH_ROWS = 500
_DAY_MS = 86_400_000
_SAME_ATTEMPT = "request_id = d.request_id AND fallback_index = d.fallback_index"


def _delete(
    db: Db, table: str, condition: str, cutoff: object, key: str = "id", returning: str = "1"
) -> list[Any]:
    return db.run(
        f"DELETE FROM {table} WHERE ({key}) IN (SELECT {key} FROM {table} d WHERE {condition}"
        f" LIMIT {BATCH_ROWS}) RETURNING {returning}",
        cutoff,
    )


def prune(db: Db, policy: Policy, now: int) -> dict[str, int]:
    """Returns how many rows of each kind went."""
    keep, gone = policy.rules.retention, {}

    def first_day_kept(days: int, mark: str | None = None) -> str:
        day = policy.day(now - days * _DAY_MS)
        if mark:  # so that `verify` does not miss what was meant to go
            db.run(f"UPDATE ledger SET {mark} = ? WHERE {mark} < ?", day, day)
        return day

    if keep.usage_days:
        rows = _delete(
            db,
            "usage_events",
            "day < ? AND id NOT IN (SELECT id FROM unrolled)",
            first_day_kept(keep.usage_days, "usage_from"),
            returning="limits, user_id, day, credit_nanos",
        )
        pruned: Counter[tuple[str, ...]] = Counter()
        for *record, nanos in rows:
            pruned[tuple(record)] += nanos
        for key, nanos in pruned.items():
            db.run("INSERT INTO pruned_charges VALUES (?, ?, ?, ?)", *key, min(nanos, MAX_NANOS))
        gone["usage"] = len(rows)
    if keep.decision_days:
        in_use = (
            f"EXISTS (SELECT 1 FROM {t} WHERE {_SAME_ATTEMPT})"
            for t in ("holds", "pending_decisions", "set_aside_charges")
        )
        condition = f"day < ? AND NOT ({' OR '.join(in_use)})"
        cutoff = first_day_kept(keep.decision_days, "decisions_from")
        gone["decisions"] = len(_delete(db, "routing_decisions", condition, cutoff))
    if keep.audit_days:
        gone["audit"] = len(_delete(db, "audit_log", "day < ?", first_day_kept(keep.audit_days)))
    if keep.session_days:
        moment = now - keep.session_days * _DAY_MS
        # A revoked one stays, or its id could be bound again. So does one that has children.
        idle = (
            "used_at < ? AND revoked = 0"
            " AND NOT EXISTS (SELECT 1 FROM sessions WHERE parent_id = d.id)"
        )
        gone["sessions"] = len(_delete(db, "sessions", idle, moment))
        orphan = "started_at < ? AND family NOT IN (SELECT id FROM sessions)"
        gone["tasks"] = len(_delete(db, "tasks", orphan, moment, "family, scope"))
        gone["ties"] = len(_delete(db, "ties", "created_at < ?", moment, "key"))
    return gone
