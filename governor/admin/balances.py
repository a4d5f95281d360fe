"""Budgets as people read them."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from ..protocol.config.policy import Policy
from ..protocol.quota.limits import BudgetLimit
from ..protocol.quota.prices import NANOS
from ..storage.client import Ledger
from ..storage.tables import balances


async def describe(
    ledger: Ledger, budgets: Sequence[BudgetLimit], policy: Policy
) -> list[dict[str, Any]]:
    found, rows = await ledger.read(balances.of, [budget.account for budget in budgets]), []
    for account, limit in budgets:
        balance, period = found[account], account.period
        resets = datetime.fromtimestamp(period.end(policy.rules.credits.timezone) / 1000, UTC)
        rows.append(
            {
                "kind": account.kind,
                "name": account.name,
                "span": period.span,
                "period": period.name,
                "limit_credits": limit / NANOS,
                "adjusted_credits": balance.granted / NANOS,
                "spent_credits": balance.spent / NANOS,
                "held_credits": balance.held / NANOS,
                "left_credits": max(0, balance.left(limit)) / NANOS,
                "alerted_percent": balance.alerted,
                "resets_at": resets.isoformat(),
            }
        )
    return rows
