"""Credit arithmetic, in integers, and the quota rule."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, auto
from typing import NamedTuple
from zoneinfo import ZoneInfo

from attrs import frozen

PPM = 10**6
NANOS = 10**9
MAX_NANOS = 2**63 - 1
# A limit and one hold on top of it still fit in MAX_NANOS.
MAX_LIMIT_CREDITS = 9 * 10**9
MAX_HOLD_NANOS = 2 * 10**17


def price(tokens: int, ppm: int, tokens_per_credit: int) -> int:
    """What the tokens cost in nanos, rounded up."""
    return -(-tokens * ppm * NANOS // (tokens_per_credit * PPM))


def credit_nanos(tokens: int, ppm: int, tokens_per_credit: int) -> int:
    """The `price` of a charge, which must fit the ledger's signed 64-bit column."""
    nanos = price(tokens, ppm, tokens_per_credit)
    if nanos > MAX_NANOS:
        raise ValueError(f"{tokens} tokens cost more than the ledger can hold")
    return nanos


def scaled(amount: Decimal, unit: int) -> int:
    """`amount` in parts of `unit`, whatever precision the host gave its decimal context."""
    numerator, denominator = amount.as_integer_ratio()
    return numerator * unit // denominator


def format_credits(nanos: int) -> str:
    whole, part = divmod(nanos, NANOS)
    return f"{whole}.{part:09d}".rstrip("0").rstrip(".")


Account = tuple[str, str]
"""A user id and a period's name."""


class Balance(NamedTuple):
    spent: int = 0
    held: int = 0


class Standing(Enum):
    OPEN = auto()
    WAIT = auto()  # calls in flight may use up what is left
    SPENT = auto()


def standing(limit: int, spent: int, held: int) -> Standing:
    if spent + held < limit:
        return Standing.OPEN
    return Standing.SPENT if spent >= limit else Standing.WAIT


@frozen
class Day:
    """A calendar day as an ISO date, with its bounds in epoch milliseconds."""

    name: str
    start: int
    end: int

    @classmethod
    def around(cls, moment: int, timezone: str) -> "Day":
        day = datetime.fromtimestamp(moment // 1000, ZoneInfo(timezone)).date()
        return cls(day.isoformat(), midnight(day, timezone), midnight(day + timedelta(1), timezone))


def midnight(day: date, timezone: str) -> int:
    return int(datetime.combine(day, time(), ZoneInfo(timezone)).timestamp() * 1000)
