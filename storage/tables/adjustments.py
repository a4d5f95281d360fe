"""`adjustments`: top-ups and refunds. Each is a new row, and no row of usage ever changes."""

from collections import Counter
from collections.abc import Mapping

from ...protocol.commands import Refund, TopUp
from ...protocol.config.policy import Policy
from ...protocol.errors import Code, GovernorError
from ...protocol.quota.accounts import Account
from ...protocol.quota.periods import Period
from ...protocol.quota.prices import MAX_GRANTED_NANOS, format_credits
from ..backends.sql import Db
from . import audit, balances, decisions


def _grant(
    db: Db, policy: Policy, command: TopUp | Refund, grants: Mapping[Account, int], now: int
) -> None:
    changed = {
        account: balance._replace(granted=balance.granted + grants[account])
        for account, balance in balances.of(db, list(grants)).items()
    }
    if any(abs(balance.granted) > MAX_GRANTED_NANOS for balance in changed.values()):
        most = format_credits(MAX_GRANTED_NANOS)
        why = f"a budget's adjustments may total {most} credits at most"
        raise GovernorError(Code.CONFIG_INVALID, why)
    balances.store(db, changed.items())
    entry, request = command.audit, command.request_id if isinstance(command, Refund) else None
    for account, nanos in grants.items():
        db.run(
            "INSERT INTO adjustments (created_at, day, actor, action, kind, name, period,"
            " credit_nanos, request_id, reason) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(now, policy.day(now), entry.actor, entry.action, *balances.key_of(account)),
            *(nanos, request, command.reason),
        )
    amounts = {str(account.limit): format_credits(nanos) for account, nanos in grants.items()}
    audit.record(db, entry, policy, now, amounts)


def top_up(db: Db, policy: Policy, command: TopUp, now: int) -> None:
    account = Account(command.kind, command.name, Period.around(command.span, policy.day(now)))
    _grant(db, policy, command, {account: command.nanos}, now)


def refund(db: Db, policy: Policy, command: Refund, now: int) -> int:
    """To every budget that the request counted toward, in the periods that it did."""
    request = command.request_id
    if db.run("SELECT 1 FROM adjustments WHERE request_id = ?", request):
        raise GovernorError(Code.CONFIG_INVALID, "that request has been refunded already")
    if db.run("SELECT 1 FROM holds WHERE request_id = ?", request):
        raise GovernorError(Code.CONFIG_INVALID, "that request is in flight; wait for its end")
    rows = db.run(
        "SELECT limits, user_id, day, credit_nanos FROM usage_events WHERE credit_nanos > 0"
        " AND request_id IN (SELECT CAST(? AS TEXT) UNION"
        " SELECT request_id FROM routing_decisions WHERE parent_request_id = ?)"
        " AND (request_id != ? OR parent_request_id IS NULL)",
        *(request, request, request),
    )
    if not rows:
        raise GovernorError(Code.CONFIG_INVALID, "no charge has that request id")
    grants: Counter[Account] = Counter()
    for limits, user, day, nanos in rows:
        for account in decisions.accounts_from(limits, user, day):
            grants[account] += nanos
    _grant(db, policy, command, grants, now)
    return sum(nanos for *_, nanos in rows)
