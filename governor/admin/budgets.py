"""Budgets, and adjustments to them."""

from datetime import date
from decimal import Decimal
from typing import Any

from ..protocol.commands import Refund, TopUp
from ..protocol.config import schema
from ..protocol.config.policy import Policy
from ..protocol.quota.limits import SPANS, Budgets, Limits, shared_budgets, span_of
from ..protocol.quota.prices import MAX_GRANTED_NANOS, NANOS, scaled
from ..storage.reports.listings import Page
from .access import AUDIT, MANAGE, READ, invalid, needs
from .balances import describe
from .records import RecordMethods
from .windows import PAGE_ROWS, check_ids, check_limit

_credits = schema.decimal(-MAX_GRANTED_NANOS // NANOS, MAX_GRANTED_NANOS // NANOS, 9)


class BudgetMethods(RecordMethods):
    def _budgets(self, policy: Policy, user: str | None) -> Budgets:
        day = policy.day(self._system.clock.now())
        if user is None:
            return shared_budgets(policy, day)
        return Limits.of(policy, user, "", day).budgets

    @needs(READ)
    async def budgets(self, *, user: str | None = None) -> list[dict[str, Any]]:
        """The shared budgets as they stand, or those that policy puts on one user."""
        check_ids(user=user)
        await self._note("budgets", user or "")
        policy = await self._policy()
        budgets = self._budgets(policy, user)
        return await self._runtime.read(lambda db: describe(db, budgets, policy))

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
        place.at("span").read(schema.choice(*SPANS), span)
        place.check("the top-up")
        owner = ("user", user) if user else ("group", group) if group else ("everyone", "")
        span, budgets = span.lower(), self._budgets(await self._policy(), user)
        limits = [limit for a, limit in budgets if a[:2] == owner and span_of(a[2]) == span]
        if not any(limits):  # a limit of 0 admits nothing, whatever is added to it
            whose = repr(owner[1] or owner[0])
            raise invalid(f"{whose} has no {SPANS[span]} to top up; set that above 0 first")
        act, nanos = self._act("top_up", owner[1]), scaled(amount or Decimal(0), NANOS)
        return await self._runtime.command(
            lambda reply: TopUp(reply, act, reason, owner, span, nanos)
        )

    @needs(MANAGE)
    async def refund(self, request_id: str, *, reason: str | None = None) -> float:
        """Give a request's charges back to its budgets, once. Returns the credits."""
        check_ids(request_id=request_id, reason=reason)
        request = request_id.strip().lower()
        act = self._act("refund", request)
        nanos: int = await self._runtime.command(lambda reply: Refund(reply, act, reason, request))
        return nanos / NANOS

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
