"""What a health check counts."""

from collections.abc import Mapping

from attrs import Factory, frozen

from ..backends.sql import Db
from ..query import brief_query

_RECENT_ROWS = 5000


@frozen(kw_only=True)
class LooseEnds:
    pending_decisions: int = 0  # whose attempts have ended; the others are on their way
    indeterminate_attempts: int = 0
    unrefunded_estimates: int = 0  # of those
    set_aside_charges: int = 0
    missing_usage: Mapping[str, float] = Factory(dict)  # by route, the share of recent answers


@brief_query
def loose_ends(db: Db, since: str) -> LooseEnds:
    """Indeterminate attempts are counted from the day `since`."""
    indeterminate = "SELECT count(*) FROM usage_events u WHERE state = 'indeterminate' AND day >= ?"
    return LooseEnds(
        pending_decisions=db.value(
            "SELECT count(*) FROM pending_decisions"
            " LEFT JOIN holds USING (request_id, fallback_index) WHERE holds.owner IS NULL"
        ),
        indeterminate_attempts=db.value(indeterminate, since),
        unrefunded_estimates=db.value(
            f"{indeterminate} AND credit_nanos > 0 AND NOT EXISTS (SELECT 1 FROM adjustments a"
            " WHERE a.request_id = coalesce(u.parent_request_id, u.request_id))",
            since,
        ),
        set_aside_charges=db.value("SELECT count(*) FROM set_aside_charges"),
        missing_usage=_missing_usage(db),
    )


def _missing_usage(db: Db) -> dict[str, float]:
    """A caller that hung up, or a process that died, says nothing about the route."""
    rows = db.run(
        "SELECT route_id, sum(usage_missing), count(*) FROM usage_events"
        " WHERE id > (SELECT max(id) FROM usage_events) - ?"
        " AND (state = 'completed' OR (state = 'failed' AND first_output_ms IS NOT NULL))"
        " GROUP BY route_id ORDER BY route_id",
        _RECENT_ROWS,
    )
    return {route: missing / answers for route, missing, answers in rows if missing}
