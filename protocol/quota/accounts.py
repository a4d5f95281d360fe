"""What limits are counted on: a budget's account and balance, and a rate limit's subject."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from .periods import Period, Span

BudgetKind = Literal["user", "group", "everyone"]
RateKind = Literal["user", "route"]


class Limit(NamedTuple):
    """How a decision names one limit. The decision has the user, the route and the day."""

    kind: Literal[BudgetKind, RateKind]
    span: Span | None  # None for a rate limit
    group: str = ""

    def __str__(self) -> str:
        """Such as `user:month`, `group:week:NAME` or `route:rate`."""
        return f"{self.kind}:{self.span or 'rate'}" + (f":{self.group}" if self.group else "")


class Account(NamedTuple):
    """One budget in one period."""

    kind: BudgetKind
    name: str  # empty for `everyone`
    period: Period

    @property
    def limit(self) -> Limit:
        return Limit(self.kind, self.period.span, self.name if self.kind == "group" else "")


class Subject(NamedTuple):
    """Whose rate is limited."""

    kind: RateKind
    name: str


class Balance(NamedTuple):
    """An account's running totals, in nanos."""

    spent: int = 0
    held: int = 0
    granted: int = 0  # by top-ups and refunds
    alerted: int = 0  # the highest percentage that an alert has been raised for

    def allowance(self, limit: int) -> int:
        """The limit with its adjustments. A limit of 0 stays 0."""
        return limit and limit + self.granted

    def left(self, limit: int) -> int:
        return limit and self.allowance(limit) - self.spent


def accounts_of(limits: Iterable[Limit], user: str, day: str) -> list[Account]:
    """The accounts that a decision counts toward: its user's month, and those in its `limits`."""
    return [Account("user", user, Period.around("month", day))] + [
        Account(kind, user if kind == "user" else group, Period.around(span, day))
        for kind, span, group in limits
        if span is not None and kind != "route"
    ]
