"""Pages of rows, newest first."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from attrs import frozen

from ..backends.sql import Db
from ..query import query

# Only `day` is indexed, since an index by user would dirty a page for each user in each commit.
# So a page stops after looking at this many rows, and its cursor goes on from there.
_MOST_SCANNED = 300_000
_LAST_ID = 2**63 - 1


class Days(NamedTuple):
    """Both are included, and are ISO dates in the policy's zone."""

    since: str
    until: str


@frozen
class Page:
    """A part of a list."""

    rows: list[dict[str, Any]]
    cursor: str | None
    """Where the next page starts. None: there is no more. A page before the last may be short."""


def cursor_after(row: Mapping[str, Any]) -> str:
    return f"{row['day']}.{row['id']}"


@query
def page(
    db: Db, table: str, days: Days, equal: Mapping[str, object], cursor: str | None, limit: int
) -> Page:
    """`equal` has column names that we chose, and the values to match."""
    given = {column: value for column, value in equal.items() if value is not None}
    matching = "".join(f" AND {column} = ?" for column in given)
    day, _, position = (cursor or f"{days.until}.{_LAST_ID}").partition(".")
    rows: list[dict[str, Any]] = []
    before, to_scan = int(position), _MOST_SCANNED
    if day > days.until:
        day, before = days.until, _LAST_ID
    while day and day >= days.since:
        within = f"FROM {table} WHERE day = ? AND id < ?"
        # Ids are all but consecutive within a day, so a range of them bounds the work.
        first, last = (
            db.value(f"SELECT {end}(id) {within}", day, before) for end in ("min", "max")
        )
        if last is not None and _may_match(db, table, day, given):
            floor = max(first, last - to_scan)
            rows += db.records(
                f"SELECT * {within} AND id >= ?{matching} ORDER BY id DESC LIMIT ?",
                *(day, before, floor, *given.values(), limit + 1 - len(rows)),
            )
            if len(rows) > limit:
                return Page(rows[:limit], cursor_after(rows[limit - 1]))
            to_scan -= last - floor + 1
            if to_scan < 0:
                return Page(rows, f"{day}.{floor}")
        day, before = db.value(f"SELECT max(day) FROM {table} WHERE day < ?", day), _LAST_ID
    return Page(rows, None)


def _may_match(db: Db, table: str, day: str, given: Mapping[str, object]) -> bool:
    """The daily totals tell on which days a user or a route has no rows."""
    known = {column: given[column] for column in ("user_id", "route_id") if column in given}
    if table != "usage_events" or not known or db.run("SELECT 1 FROM unrolled LIMIT 1"):
        return True
    matching = "".join(f" AND {column} = ?" for column in known)
    return bool(
        db.run(f"SELECT 1 FROM daily_users WHERE day = ?{matching} LIMIT 1", day, *known.values())
    )
