"""The calendar that budgets follow."""

from datetime import date, datetime, time, timedelta
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from attrs import frozen

Span = Literal["month", "week", "day"]

SPANS: dict[Span, str] = {
    "month": "monthly_credits",
    "week": "weekly_credits",
    "day": "daily_credits",
}
"""Each span, with the config key that sets a budget for it."""


class Period(NamedTuple):
    """One month, ISO week or day."""

    span: Span
    name: str  # such as 2027-03, 2027-W10 or 2027-03-10

    @classmethod
    def around(cls, span: Span, day: str) -> "Period":
        if span == "week":
            return cls(span, date.fromisoformat(day).strftime("%G-W%V"))
        return cls(span, day[:7] if span == "month" else day)

    def end(self, timezone: str) -> int:
        """When the next period begins, in epoch milliseconds."""
        if self.span == "month":
            following = (date.fromisoformat(f"{self.name}-28") + timedelta(4)).replace(day=1)
        else:
            following = date.fromisoformat(self.name) + timedelta(7 if self.span == "week" else 1)
        return _midnight(following, timezone)


@frozen
class Day:
    """A calendar day as an ISO date, with its bounds in epoch milliseconds."""

    name: str
    start: int
    end: int

    @classmethod
    def around(cls, moment: int, timezone: str) -> "Day":
        day = datetime.fromtimestamp(moment // 1000, ZoneInfo(timezone)).date()
        end = _midnight(day + timedelta(1), timezone)
        return cls(day.isoformat(), _midnight(day, timezone), end)


def _midnight(day: date, timezone: str) -> int:
    return int(datetime.combine(day, time(), ZoneInfo(timezone)).timestamp() * 1000)
