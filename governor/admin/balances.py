"""Budgets as people read them."""

from datetime import UTC, datetime
from typing import Any

from ..protocol.config.policy import Policy
from ..protocol.quota.limits import Budgets, reset_time, span_of
from ..protocol.quota.prices import NANOS
from ..storage.backends.sql import Db
from ..storage.tables import accounts


def describe(db: Db, budgets: Budgets, policy: Policy) -> list[dict[str, Any]]:
    balances, rows = accounts.balances(db, [account for account, _ in budgets]), []
    for (kind, name, period), limit in budgets:
        spent, held, granted, alerted = balance = balances[kind, name, period]
        resets = datetime.fromtimestamp(
            reset_time(period, policy.rules.credits.timezone) / 1000, UTC
        )
        rows.append(
            {
                "kind": kind,
                "name": name,
                "span": span_of(period),
                "period": period,
                "limit_credits": limit / NANOS,
                "adjusted_credits": granted / NANOS,
                "spent_credits": spent / NANOS,
                "held_credits": held / NANOS,
                "left_credits": max(0, balance.left(limit)) / NANOS,
                "alerted_percent": alerted,
                "resets_at": resets.isoformat(),
            }
        )
    return rows
