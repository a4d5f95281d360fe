"""Reading usage, decisions and the audit log. Each of these reads is audited."""

from collections.abc import Mapping
from datetime import date
from typing import Any

import msgpack

from ..protocol.config import edits
from ..storage.reports import explain, listings, statistics
from ..storage.reports.explain import Step
from ..storage.reports.listings import Days, Page
from ..storage.tables import policies
from . import exports
from .access import AUDIT, READ, Service, invalid, needs
from .windows import (
    LIST_DAYS,
    PAGE_ROWS,
    REPORT_DAYS,
    When,
    check_cursor,
    check_ids,
    check_limit,
    days_of,
)


class RecordMethods(Service):
    async def _days(self, action: str, since: When, until: When, most: int = LIST_DAYS) -> Days:
        days = days_of(since, until, await self._policy(), self._system.clock.now(), most)
        await self._audit_read(
            action, f"{days.since} to {days.until}", needs_totals=action == "stats"
        )
        return days

    async def _page(
        self,
        action: str,
        table: str,
        since: When,
        until: When,
        equal: Mapping[str, Any],
        cursor: str | None,
        limit: int,
    ) -> Page:
        check_cursor(cursor)
        check_ids(**equal)
        days = await self._days(action, since, until)
        return await self._read(listings.page, table, days, equal, cursor, limit)

    @needs(READ)
    async def usage(
        self,
        *,
        since: str | date | None = None,
        until: str | date | None = None,
        user: str | None = None,
        route: str | None = None,
        session: str | None = None,
        state: str | None = None,
        cursor: str | None = None,
        limit: int = PAGE_ROWS,
    ) -> Page:
        """Ended attempts, newest first."""
        check_limit(limit)
        equal = {"user_id": user, "route_id": route, "session_id": session, "state": state}
        return await self._page("usage", "usage_events", since, until, equal, cursor, limit)

    @needs(READ)
    async def decisions(
        self,
        *,
        since: str | date | None = None,
        until: str | date | None = None,
        user: str | None = None,
        session: str | None = None,
        error_code: str | None = None,
        cursor: str | None = None,
        limit: int = PAGE_ROWS,
    ) -> Page:
        """Decisions, refusals included, newest first."""
        check_limit(limit)
        equal = {"user_id": user, "session_id": session, "error_code": error_code}
        return await self._page(
            "decisions", "routing_decisions", since, until, equal, cursor, limit
        )

    @needs(AUDIT)
    async def audit_log(
        self,
        *,
        since: str | date | None = None,
        until: str | date | None = None,
        actor: str | None = None,
        action: str | None = None,
        cursor: str | None = None,
        limit: int = PAGE_ROWS,
    ) -> Page:
        """Who changed or read what, newest first. An entry shows its first hundred changes."""
        check_limit(limit)
        equal = {"actor": actor, "action": action}
        page = await self._page("audit_log", "audit_log", since, until, equal, cursor, limit)
        for row in page.rows:
            if isinstance(changes := msgpack.unpackb(row["changes"]), list):
                changes = [
                    key for entry in changes[:100] for key in edits.Change(**entry).by_key()
                ][:100]
            row["changes"] = changes
        return page

    @needs(READ)
    async def explain(self, request_id: str) -> list[Step]:
        """A request's decisions in order, its classifier's included. Empty for an unknown id."""
        check_ids(request_id=request_id)
        request_id = request_id.strip().lower().partition(":")[0]  # a decision's id will do
        await self._audit_read("explain", request_id)
        return await self._read(explain.steps, request_id)

    @needs(READ)
    async def stats(
        self,
        *,
        since: str | date | None = None,
        until: str | date | None = None,
        user: str | None = None,
    ) -> dict[str, Any]:
        """Totals by day, user, model and mode, and Auto's estimated saving."""
        check_ids(user=user)
        days = await self._days("stats", since, until, REPORT_DAYS)
        return await self._read(statistics.report, days, user)

    @needs(READ)
    async def export(
        self,
        *,
        format: str = "csv",
        pseudonyms: bool = True,
        since: str | date | None = None,
        until: str | date | None = None,
        user: str | None = None,
        route: str | None = None,
        session: str | None = None,
        state: str | None = None,
        cursor: str | None = None,
    ) -> exports.Export:
        """Usage as CSV or JSON, up to 10,000 rows or 10 MiB."""
        if format not in exports.FORMATS:
            raise invalid(f"format must be {' or '.join(exports.FORMATS)}")
        equal = {"user_id": user, "route_id": route, "session_id": session, "state": state}
        action = "export" if pseudonyms else "export_with_ids"
        page = await self._page(
            action, "usage_events", since, until, equal, cursor, exports.MAX_ROWS
        )
        key = await self._read(policies.pseudonym_key) if pseudonyms else None
        return await exports.write(page, format, key)
