"""Top-ups and refunds. Each is a new row, and no row of usage ever changes."""

from ...protocol.commands import Refund, TopUp
from ...protocol.config.policy import Policy
from ...protocol.errors import Code, GovernorError
from ...protocol.quota.limits import Account, counted_toward, label, period_of
from ...protocol.quota.prices import MAX_GRANTED_NANOS, format_credits
from ...protocol.records import Act
from ..backends.sql import Db
from . import accounts, audit


def _grant(
    db: Db, policy: Policy, message: TopUp | Refund, grants: dict[Account, int], now: int
) -> None:
    act: Act = message.act
    day, found = policy.day(now), accounts.balances(db, grants)
    changed = {a: b._replace(granted=b.granted + grants[a]) for a, b in found.items()}
    if any(abs(balance.granted) > MAX_GRANTED_NANOS for balance in changed.values()):
        why = (
            f"a budget's adjustments may total {format_credits(MAX_GRANTED_NANOS)} credits at most"
        )
        raise GovernorError(Code.CONFIG_INVALID, why)
    accounts.store(db, changed.items())
    request = message.request_id if isinstance(message, Refund) else None
    for account, nanos in grants.items():
        db.run(
            "INSERT INTO adjustments (created_at, day, actor, action, kind, name, period,"
            " credit_nanos, request_id, reason) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(now, day, act.actor, act.action, *account, nanos, request, message.reason),
        )
    audit.record(db, act, policy, now, {label(a): format_credits(n) for a, n in grants.items()})


def top_up(db: Db, policy: Policy, message: TopUp, now: int) -> None:
    account = *message.owner, period_of(message.span, policy.day(now))
    _grant(db, policy, message, {account: message.nanos}, now)


def refund(db: Db, policy: Policy, message: Refund, now: int) -> int:
    """To every budget that the request counted toward, in the periods that it did."""
    request = message.request_id
    if db.run("SELECT 1 FROM adjustments WHERE request_id = ?", request):
        raise GovernorError(Code.CONFIG_INVALID, "that request has been refunded already")
    if db.run("SELECT 1 FROM holds WHERE request_id = ?", request):
        raise GovernorError(Code.CONFIG_INVALID, "that request is in flight; wait for its end")
    grants: dict[Account, int] = {}
    rows = db.run(
        "SELECT limits, user_id, day, credit_nanos FROM usage_events WHERE credit_nanos > 0"
        " AND request_id IN (SELECT CAST(? AS TEXT) UNION"
        " SELECT request_id FROM routing_decisions WHERE parent_request_id = ?)"
        " AND (request_id != ? OR parent_request_id IS NULL)",
        *(request, request, request),
    )
    if not rows:
        raise GovernorError(Code.CONFIG_INVALID, "no charge has that request id")
    for *record, nanos in rows:
        for account in counted_toward(*record):
            grants[account] = grants.get(account, 0) + nanos
    _grant(db, policy, message, grants, now)
    return sum(row[-1] for row in rows)
