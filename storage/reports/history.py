"""What what-if reads of the past."""

from datetime import date, timedelta
from typing import NamedTuple

from attrs import frozen

from ...protocol.values import Classification
from ..backends.sql import Db, gathered
from ..query import query
from ..tables.decisions import limits_from
from .listings import Days

_PAGE_ROWS = 250


class Spending(NamedTuple):
    user: str
    nanos: int


class PastRequest(NamedTuple):
    """A completed request, with what it takes to route it again."""

    day: str
    created_at: int
    user: str
    groups: tuple[str, ...]  # only those that had a budget were recorded
    route: str
    is_manual: bool
    nanos: int
    quality: float | None
    counts: list[int]  # as `Usage.counts`
    images: bool
    tools: bool
    context_tokens: int
    candidate_set: str
    classification: Classification


class Position(NamedTuple):
    day: str
    after_id: int = 0


@frozen
class History:
    requests: list[PastRequest]
    following: Position | None


@query
def first_whole_day(db: Db) -> str:
    """Retention may have deleted usage or decisions of earlier days."""
    return str(max(db.run("SELECT usage_from, decisions_from FROM ledger")[0]))


@query
def routes_used(db: Db, days: Days) -> list[str]:
    sql = "SELECT DISTINCT route_id FROM daily_routes WHERE day BETWEEN ? AND ?"
    return [route for (route,) in db.run(sql, *days)]


@query
def spent_before(db: Db, day: str) -> dict[str, list[Spending]]:
    """By day, for each earlier one that shares a week or a month with `day`."""
    first = date.fromisoformat(day)
    first = min(first.replace(day=1), first - timedelta(first.weekday()))
    found: dict[str, list[Spending]] = {}
    for earlier, user, nanos in db.run(
        "SELECT day, user_id, sum(nanos) FROM daily_users WHERE day >= ? AND day < ? GROUP BY 1, 2",
        *(first.isoformat(), day),
    ):
        found.setdefault(earlier, []).append(Spending(user, round(nanos)))
    return found


@query
def completed_requests(db: Db, start: Position, until: str) -> History:
    """A page of them, oldest first."""
    cells = (
        "u.created_at, u.user_id, u.limits, u.route_id, selection_mode, credit_nanos, u.quality,"
        " json_array(input_tokens, output_tokens, cache_read_tokens, cache_write_tokens),"
        " images, tools, context_tokens, candidate_set,"
        " json_array(u.task_type, complexity, difficulty, confidence)"
    )
    ((last, page),) = db.run(
        f"SELECT max(u.id), json_group_array(json_array({cells})) FROM ("
        "SELECT * FROM usage_events WHERE day = ? AND id > ? AND state = 'completed'"
        f" AND usage_kind = 'conversation' ORDER BY id LIMIT {_PAGE_ROWS}"
        ") u LEFT JOIN routing_decisions d"
        " ON d.request_id = u.request_id AND d.fallback_index = u.fallback_index",
        *start,
    )
    if last is None:
        day = db.value("SELECT min(day) FROM usage_events WHERE day > ?", start.day)
        return History([], Position(day) if day and day <= until else None)
    requests = []
    for row in gathered(page):
        created_at, user, limits, route, mode, nanos, quality, counts, *asked = row
        images, tools, context_tokens, candidate_set, classification = asked
        if candidate_set is not None:  # or else retention has deleted the decision
            requests.append(
                PastRequest(
                    day=start.day,
                    created_at=created_at,
                    user=user,
                    groups=tuple(limit.group for limit in limits_from(limits) if limit.group),
                    route=route,
                    is_manual=mode == "manual",
                    nanos=nanos,
                    quality=quality,
                    counts=counts,
                    images=bool(images),
                    tools=bool(tools),
                    context_tokens=context_tokens,
                    candidate_set=candidate_set,
                    classification=Classification(*classification),
                )
            )
    return History(requests, start._replace(after_id=last))
