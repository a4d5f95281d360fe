"""What tokens cost. All of the arithmetic is in integers."""

from collections.abc import Iterable
from decimal import Decimal
from operator import mul
from typing import NamedTuple

PPM = 10**6
NANOS = 10**9
MAX_NANOS = 2**63 - 1
# A limit, its adjustments and one hold on top of them still fit in MAX_NANOS.
MAX_LIMIT_CREDITS = 8 * 10**9
MAX_GRANTED_NANOS = 10**18
MAX_HOLD_NANOS = 2 * 10**17


class TokenWeights(NamedTuple):
    """How much each kind of token counts, in parts per million of a plain token."""

    input: int = PPM
    output: int = PPM
    cache_read: int = PPM
    cache_write: int = PPM


EQUAL_WEIGHTS = TokenWeights()


def weigh(counts: Iterable[int], weights: TokenWeights) -> int:
    """`Usage.counts` in millionths of a plain token."""
    return sum(map(mul, counts, weights))


def price(weighted: int, ppm: int, tokens_per_credit: int) -> int:
    """What weighted tokens cost in nanos at a multiplier of `ppm`, rounded up."""
    return -(-weighted * ppm // (tokens_per_credit * (PPM * PPM // NANOS)))


def affordable(nanos: int, ppm: int, tokens_per_credit: int) -> int:
    """The inverse of `price`: the most weighted tokens that `nanos` pay for."""
    return nanos * tokens_per_credit * (PPM * PPM // NANOS) // ppm


def scaled(amount: Decimal, unit: int) -> int:
    """`amount` in parts of `unit`, whatever precision the host gave its decimal context."""
    numerator, denominator = amount.as_integer_ratio()
    return numerator * unit // denominator


def format_credits(nanos: int) -> str:
    whole, part = divmod(abs(nanos), NANOS)
    return "-" * (nanos < 0) + f"{whole}.{part:09d}".rstrip("0").rstrip(".")
