"""Ending attempts: each hold becomes one usage row."""

from collections.abc import Callable, Sequence

from ...protocol.config.policy import RateLimits
from ...protocol.quota.limits import Hold, counted_toward
from ...protocol.quota.tally import Tally
from ...protocol.records import Bill, Charge
from ...protocol.values import Usage
from ..backends.sql import Bulk, Db, Row
from ..reports import rollups
from . import affinity as ties
from . import tasks
from .admissions import Admission

_FROM_DECISION = (
    "request_id, fallback_index, user_id, session_id, turn, step, created_at, day, route_id,"
    " routing_mode, task_type, multiplier_ppm, tokens_per_credit, quality, baseline_ppm,"
    " baseline_quality, usage_kind, parent_request_id, weights, limits"
)
_FROM_BILL = (
    "state, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens,"
    " credit_nanos, usage_missing, estimated, attempt_origin, finish_kind, error_code,"
    " http_status, latency_ms, first_output_ms, baseline_nanos"
)
_KEY = "request, attempt"
_MATCH = "request_id = request AND fallback_index = attempt"
_IN_BATCH = "(request_id, fallback_index) IN (SELECT * FROM batch)"

_UNHELD = Bulk(
    _KEY,
    f"SELECT {_KEY}, (SELECT state FROM usage_events WHERE {_MATCH}) FROM batch"
    f" WHERE NOT EXISTS (SELECT 1 FROM holds WHERE {_MATCH})",
)
_FORGET = Bulk(_KEY, f"DELETE FROM usage_events WHERE {_IN_BATCH}")
_RELEASE = Bulk(_KEY, f"DELETE FROM holds WHERE {_IN_BATCH}")
_RECORD = Bulk(
    f"{_KEY}, {_FROM_BILL}",
    f"INSERT INTO usage_events ({_FROM_DECISION}, {_FROM_BILL})"
    f" SELECT {_FROM_DECISION}, {_FROM_BILL.replace('error_', 'batch.error_')}"
    f" FROM batch CROSS JOIN routing_decisions WHERE {_MATCH}",
)

_UNKNOWN = Bill("indeterminate", Usage(), usage_missing=True)
_NEVER_SENT = Bill("not_dispatched", Usage())  # its decision was still pending


def settle(db: Db, charges: Sequence[Charge], tally: Tally, now: int) -> None:
    """Charging an attempt again does nothing, unless it had been given up for dead."""
    by_key = {(charge.request_id, charge.fallback_index): charge for charge in charges}
    presumed_dead = set()
    for request, index, state in db.bulk(_UNHELD, list(by_key)):
        if (
            state in (_UNKNOWN.state, _NEVER_SENT.state)
            and state != by_key[request, index].bill.state
        ):
            presumed_dead.add((request, index))
            rollups.take_back(db, request, index)
        else:
            del by_key[request, index]
    for key, charge in by_key.items():
        hold, bill = charge.hold, charge.bill
        tokens = bill.usage.total_tokens if hold.rates else 0
        tally.settle(hold, bill.credit_nanos, tokens, now, released=key in presumed_dead)
    db.bulk(_FORGET, list(presumed_dead))
    db.bulk(_RECORD, [_row(charge) for charge in by_key.values()])
    db.bulk(_RELEASE, list(by_key))
    tasks.add(db, by_key.values())
    ties.remember(db, by_key.values())


def _row(charge: Charge) -> Row:
    bill, usage = charge.bill, charge.bill.usage
    return (
        charge.request_id,
        charge.fallback_index,
        bill.state,
        usage.input_tokens,
        usage.output_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        usage.reasoning_tokens,
        bill.credit_nanos,
        1 if bill.usage_missing else 0,
        1 if usage.estimated else 0,
        "provider" if bill.reached_provider else "middleware_or_unknown",
        bill.finish_kind,
        bill.error_code,
        bill.http_status,
        bill.latency_ms,
        bill.first_output_ms,
        bill.baseline_nanos,
    )


def unsent(admissions: Sequence[Admission]) -> list[Charge]:
    """For a commit that failed. If it took place after all, these release its holds."""
    return [
        Charge(proposal.decision.request_id, proposal.decision.fallback_index, hold, _NEVER_SENT)
        for proposal, hold in admissions
        if hold
    ]


def orphaned(db: Db, is_alive: Callable[[str], bool]) -> list[Charge]:
    """The attempts of governors that died. Nobody knows how they ended, so they cost nothing."""
    return [
        Charge(request, index, _hold(*hold), _NEVER_SENT if pending else _UNKNOWN)
        for (owner,) in db.run("SELECT DISTINCT owner FROM holds")
        if not is_alive(owner)
        for request, index, pending, *hold in db.run(
            "SELECT request_id, fallback_index, pending.owner,"
            " limits, user_id, route_id, day, nanos"
            " FROM holds JOIN routing_decisions USING (request_id, fallback_index)"
            " LEFT JOIN pending_decisions pending USING (request_id, fallback_index)"
            " WHERE holds.owner = ?",
            owner,
        )
    ]


def _hold(labels: str, user: str, route: str, day: str, nanos: int) -> Hold:
    """Enough of it to release it."""
    owners = [o for o in (("user", user), ("route", route)) if f"{o[0]}:rate" in labels.split("\t")]
    budgets = tuple((account, 0) for account in counted_toward(labels, user, day))
    return Hold(budgets, nanos, rates=tuple((owner, RateLimits()) for owner in owners))
