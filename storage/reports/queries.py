"""Reads. Each runs on one snapshot, and none blocks a commit."""

from collections.abc import Callable, Iterator
from datetime import date, timedelta
from typing import Any, Literal

import orjson
from attrs import frozen

from ...protocol.decision import Decision
from ...protocol.records import AttemptState
from ..backends.sql import Db
from .listings import Days


def decisions(db: Db, condition: str, *parameters: object) -> list[Decision]:
    rows = db.records(
        "SELECT d.*, body FROM routing_decisions d JOIN candidate_sets ON digest = candidate_set"
        f" WHERE {condition}",
        *parameters,
    )
    return [Decision.from_row(row, row["body"]) for row in rows]


def last_decision(db: Db, session_id: str) -> Decision | None:
    found = decisions(
        db,
        "request_id = (SELECT last_request_id FROM sessions WHERE sessions.id = ?)"
        " ORDER BY fallback_index DESC LIMIT 1",
        session_id,
    )
    return found[0] if found else None


def pending_of_the_dead(db: Db, is_alive: Callable[[str], bool]) -> list[Decision]:
    return [
        decision
        for (owner,) in db.run("SELECT DISTINCT owner FROM pending_decisions")
        if not is_alive(owner)
        for decision in decisions(
            db,
            "(request_id, fallback_index) IN (SELECT request_id, fallback_index"
            " FROM pending_decisions WHERE owner = ?) ORDER BY id",
            owner,
        )
    ]


def count_left_pending(db: Db) -> int:
    """Those whose attempts are still in flight are on their way."""
    return int(
        db.value(
            "SELECT count(*) FROM pending_decisions"
            " LEFT JOIN holds USING (request_id, fallback_index) WHERE holds.owner IS NULL"
        )
    )


@frozen
class Step:
    """One decision of a request. A refusal has no state, and an attempt in flight no usage."""

    decision: Decision
    audit_state: Literal["pending", "committed"]
    state: AttemptState | None
    usage: dict[str, Any] | None


def explain(db: Db, request_id: str) -> list[Step]:
    steps, this = [], "request_id = ? AND fallback_index = ?"
    condition = "request_id = ? OR parent_request_id = ? ORDER BY id"
    for decision in decisions(db, condition, request_id, request_id):
        key = decision.request_id, decision.fallback_index
        usage = next(iter(db.records(f"SELECT * FROM usage_events WHERE {this}", *key)), None)
        pending = db.run(f"SELECT 1 FROM pending_decisions WHERE {this}", *key)
        state: AttemptState | None = usage["state"] if usage else None
        if state is None and decision.route_id:
            state = "not_dispatched" if pending else "dispatch_started"
        steps.append(Step(decision, "pending" if pending else "committed", state, usage))
    return steps


def spent_before(db: Db, day: str) -> list[tuple[str, str, float]]:
    """Each user's nanos on each day that shares a week or a month with this one, and is earlier."""
    first = date.fromisoformat(day)
    first = min(first.replace(day=1), first - timedelta(first.weekday()))
    query = (
        "SELECT user_id, day, sum(nanos) FROM daily_users WHERE day >= ? AND day < ? GROUP BY 1, 2"
    )
    return db.run(query, first.isoformat(), day)


def first_whole_day(db: Db) -> str:
    """Retention may have deleted usage or decisions of earlier days."""
    return str(max(db.run("SELECT usage_from, decisions_from FROM ledger")[0]))


def routes_used(db: Db, days: Days) -> set[str]:
    query = "SELECT DISTINCT route_id FROM daily_routes WHERE day BETWEEN ? AND ?"
    return {route for (route,) in db.run(query, *days)}


def granted(db: Db) -> list[tuple[str, str, str, int]]:
    return db.run("SELECT kind, name, period, granted_nanos FROM balances WHERE granted_nanos != 0")


def candidate_set(db: Db, digest: str) -> bytes:
    body: bytes = db.value("SELECT body FROM candidate_sets WHERE digest = ?", digest)
    return body


def completed_requests(db: Db, days: Days, most: int) -> Iterator[list[Any]]:
    """What a replay needs of each, oldest first."""
    cells = (
        "u.day, u.created_at, u.user_id, u.limits, u.route_id, credit_nanos, u.quality,"
        " json_array(input_tokens, output_tokens, cache_read_tokens, cache_write_tokens),"
        " selection_mode = 'manual', images, tools, context_tokens, candidate_set,"
        " u.task_type, complexity, difficulty, confidence"
    )
    day, last = db.value("SELECT min(day) FROM usage_events WHERE day >= ?", days.since), 0
    while day and day <= days.until and most > 0:
        ((last, page),) = db.run(
            f"SELECT max(u.id), json_group_array(json_array({cells})) FROM ("
            "SELECT * FROM usage_events WHERE day = ? AND id > ? AND state = 'completed'"
            " AND usage_kind = 'conversation' ORDER BY id LIMIT 500"
            ") u LEFT JOIN routing_decisions d"
            " ON d.request_id = u.request_id AND d.fallback_index = u.fallback_index",
            *(day, last),
        )
        if last is None:
            day, last = db.value("SELECT min(day) FROM usage_events WHERE day > ?", day), 0
        else:
            yield from (rows := [row for row in orjson.loads(page) if row[-1] is not None])
            most -= len(rows)
