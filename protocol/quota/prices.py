"""Credit arithmetic, in integers."""

from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from operator import mul
from zoneinfo import ZoneInfo

from attrs import frozen

PPM = 10**6
NANOS = 10**9
MAX_NANOS = 2**63 - 1
# A limit, its adjustments and one hold on top of them still fit in MAX_NANOS.
MAX_LIMIT_CREDITS = 8 * 10**9
MAX_GRANTED_NANOS = 10**18
MAX_HOLD_NANOS = 2 * 10**17


@lru_cache(1024)
def weights_of(text: str) -> tuple[int, ...]:
    """A record's `weights`: ppm for input, output, cache reads and writes. Empty is 1 each."""
    return tuple(map(int, text.split(","))) if text else (PPM,) * 4


def weigh(counts: Iterable[int], weights: str) -> int:
    """The four counts in millionths of a token of weight 1."""
    return sum(map(mul, counts, weights_of(weights))) if weights else sum(counts) * PPM


def price(weighted: int, ppm: int, tokens_per_credit: int) -> int:
    """What weighted tokens cost in nanos, rounded up."""
    return -(-weighted * ppm // (tokens_per_credit * (PPM * PPM // NANOS)))


def scaled(amount: Decimal, unit: int) -> int:
    """`amount` in parts of `unit`, whatever precision the host gave its decimal context."""
    numerator, denominator = amount.as_integer_ratio()
    return numerator * unit // denominator


def format_credits(nanos: int) -> str:
    whole, part = divmod(abs(nanos), NANOS)
    return "-" * (nanos < 0) + f"{whole}.{part:09d}".rstrip("0").rstrip(".")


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
