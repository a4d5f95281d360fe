"""Budgets, and adjustments to them."""

from datetime import date
from decimal import Decimal
from typing import Any

from ..protocol.commands import Refund, TopUp
from ..protocol.config import schema
from ..protocol.config.policy import Policy
from ..protocol.quota.accounts import BudgetKind
from ..protocol.quota.limits import BudgetLimit, Limits, shared_budgets
from ..protocol.quota.periods import SPANS
from ..protocol.quota.prices import MAX_GRANTED_NANOS, NANOS, scaled
from ..storage.reports.listings import Page
from .access import AUDIT, MANAGE, READ, invalid, needs
from .balances import describe
from .records import RecordMethods
from .windows import PAGE_ROWS, check_ids, check_limit

_credits = schema.decimal(-MAX_GRANTED_NANOS // NANOS, MAX_GRANTED_NANOS // NANOS, 9)


class BudgetMethods(RecordMethods):
    def _budgets(self, policy: Policy, user: str | None) -> tuple[BudgetLimit, ...]:
        day = policy.day(self._system.clock.now())
        if user is None:
            return shared_budgets(policy, day)
        return Limits.of(policy, user, (), day).budgets

    @needs(READ)
    async def budgets(self, *, user: str | None = None) -> list[dict[str, Any]]:
        """The shared budgets as they stand, or those that policy puts on one user."""
        check_ids(user=user)
        await self._audit_read("budgets", user or "")
        policy = await self._policy()
        return await describe(self._system.reader, self._budgets(policy, user), policy)

    @needs(MANAGE)
    async def top_up(
        self,
        credits: int | float | Decimal,
        *,
        user: str | None = None,
        group: str | None = None,
        everyone: bool = False,
        span: str = "month",
        reason: str | None = None,
    ) -> None:
        """Add credits to one budget, for its current period. A negative amount takes some back."""
        check_ids(user=user, group=group, reason=reason)
        if (user is not None) + (group is not None) + everyone != 1:
            raise invalid("name exactly one of user, group and everyone")
        place = schema.Place()
        amount = place.at("credits").read(_credits, credits)
        period = place.at("span").read(schema.choice(*SPANS), span) or "month"
        place.check("the top-up")
        kind: BudgetKind = "user" if user else "group" if group else "everyone"
        name = user or group or ""
        if not any(  # a limit of 0 admits nothing, whatever is added to it
            limit and (account.kind, account.name, account.period.span) == (kind, name, period)
            for account, limit in self._budgets(await self._policy(), user)
        ):
            raise invalid(
                f"{name or kind!r} has no {SPANS[period]} to top up; set that above 0 first"
            )
        await self._system.commit(
            TopUp(
                audit=self._entry("top_up", name),
                reason=reason,
                kind=kind,
                name=name,
                span=period,
                nanos=scaled(amount or Decimal(0), NANOS),
            )
        )

    @needs(MANAGE)
    async def refund(self, request_id: str, *, reason: str | None = None) -> float:
        """Give a request's charges back to its budgets, once. Returns the credits."""
        check_ids(request_id=request_id, reason=reason)
        request = request_id.strip().lower()
        entry = self._entry("refund", request)
        return await self._system.commit(Refund(entry, reason, request)) / NANOS

    @needs(AUDIT)
    async def adjustments(
        self,
        *,
        since: str | date | None = None,
        until: str | date | None = None,
        cursor: str | None = None,
        limit: int = PAGE_ROWS,
    ) -> Page:
        """Top-ups and refunds, newest first."""
        check_limit(limit)
        return await self._page("adjustments", "adjustments", since, until, {}, cursor, limit)
