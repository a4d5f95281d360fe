"""`usage_events`: a row for each ended attempt."""

from collections.abc import Iterable, Sequence

from attrs import frozen

from ...protocol.records import AttemptKey, AttemptState, Charge
from ..backends.sql import Bulk, Db
from ..reports import rollups

# A new column is in one of these two lists: copied from the decision, or taken from the bill.
_FROM_DECISION = (
    "request_id, fallback_index, user_id, session_id, turn, step, created_at, day, route_id,"
    " routing_mode, task_type, multiplier_ppm, tokens_per_credit, quality, baseline_ppm,"
    " baseline_quality, usage_kind, parent_request_id, weights, limits"
)
_FROM_BILL = (
    "state, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens,"
    " credit_nanos, usage_missing, estimated, attempt_origin, finish_kind, error_code,"
    " http_status, latency_ms, first_output_ms, baseline_nanos, adaptations"
)


def _row(charge: Charge) -> list[object]:
    """The key, and then the values of `_FROM_BILL`."""
    bill, usage = charge.bill, charge.bill.usage
    return [
        *charge.key,
        bill.state,
        *usage.counts,
        usage.reasoning_tokens,
        bill.credit_nanos,
        int(bill.usage_missing),
        int(usage.estimated),
        "provider" if bill.reached_provider else "middleware_or_unknown",
        bill.finish_kind,
        bill.error_code,
        bill.http_status,
        bill.latency_ms,
        bill.first_output_ms,
        bill.baseline_nanos,
        ",".join(bill.adaptations) or None,
    ]


_MATCH = "request_id = request AND fallback_index = attempt"
_INSERT = Bulk(
    f"request, attempt, {_FROM_BILL}",
    f"INSERT INTO usage_events ({_FROM_DECISION}, {_FROM_BILL})"
    f" SELECT {_FROM_DECISION}, {', '.join(f'batch.{name}' for name in _FROM_BILL.split(', '))}"
    f" FROM batch CROSS JOIN routing_decisions WHERE {_MATCH}",
)
_UNHELD = Bulk(
    "request, attempt",
    f"SELECT request, attempt, state, credit_nanos, {rollups.TOKENS} FROM batch"
    f" LEFT JOIN usage_events ON {_MATCH} WHERE NOT EXISTS (SELECT 1 FROM holds WHERE {_MATCH})",
)


@frozen
class Charged:
    """What an attempt's row says."""

    state: AttemptState
    nanos: int
    tokens: int


def insert(db: Db, charges: Iterable[Charge]) -> None:
    db.bulk(_INSERT, [_row(charge) for charge in charges])


def of_unheld(db: Db, keys: Sequence[AttemptKey]) -> dict[AttemptKey, Charged | None]:
    """Those of these attempts that have no hold, each with its row if it has one."""
    return {
        AttemptKey(request, index): state and Charged(state, nanos, tokens)
        for request, index, state, nanos, tokens in db.bulk(_UNHELD, keys)
    }


def delete(db: Db, key: AttemptKey) -> None:
    """For a row that is about to be replaced."""
    rollups.take_back(db, key)
    db.run("DELETE FROM usage_events WHERE request_id = ? AND fallback_index = ?", *key)
