"""Every limit, as one mechanism: the tally that admits a hold or stops it.

It is pure. The ledger's transaction runs it on stored totals, and what-if on its own.
"""

from collections.abc import Iterator
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from attrs import Factory, define, frozen

from .limits import FREE, Account, Balance, Hold, Owner
from .prices import MAX_NANOS

MINUTE_MS = 60_000


class Rate(NamedTuple):
    minute: int = 0
    requests: int = 0
    tokens: int = 0
    in_flight: int = 0


class Standing(Enum):
    OPEN = auto()
    WAIT = auto()  # calls in flight may use up what is left
    SHORT = auto()


def standing(limit: int, balance: Balance, need: int) -> Standing:
    left = balance.left(limit)
    if limit and (left - balance.held >= need or need == FREE):
        return Standing.OPEN
    return Standing.WAIT if limit and left > 0 and balance.held else Standing.SHORT


@frozen
class NoRoom:
    account: Account
    limit: int
    balance: Balance


@frozen
class TooFast:
    owner: Owner
    key: str  # of `RateLimits`
    retry_after: float


@frozen
class Alert:
    """A budget has passed this share of its limit, for the first time in its period."""

    kind: str
    name: str
    period: str
    percent: int
    spent_nanos: int
    limit_nanos: int


def _seconds_left(minute: int, now: int) -> float:
    return ((minute + 1) * MINUTE_MS - now) / 1000


@define
class Tally:
    """It must have an entry for each account and owner that it is asked about."""

    balances: dict[Account, Balance] = Factory(dict)
    rates: dict[Owner, Rate] = Factory(dict)

    def admit(self, hold: Hold, now: int) -> NoRoom | TooFast | None:
        """Take the hold, or say what stops it and change nothing."""
        balances, nanos, need, taken = self.balances, hold.nanos, hold.need, []
        for account, limit in hold.budgets:
            spent, held, granted, alerted = balances[account]
            if (not limit or limit + granted - spent - held < need) and (
                stop := self._no_room(hold)
            ):
                return stop
            held = held + nanos if held + nanos < MAX_NANOS else MAX_NANOS
            taken.append((account, _balance((spent, held, granted, alerted))))
        if hold.rates and (too_fast := self._count(hold, now)):
            return too_fast
        balances.update(taken)
        return None

    def _no_room(self, hold: Hold) -> NoRoom | None:
        """A budget that is spent comes before one that may only be, and then the tightest."""

        def severity(stop: NoRoom) -> tuple[int, int]:
            left = stop.balance.left(stop.limit)
            return (1, left - stop.balance.held) if left > 0 else (0, 0)

        stops = [NoRoom(account, limit, self.balances[account]) for account, limit in hold.budgets]
        closed = (s for s in stops if standing(s.limit, s.balance, hold.need) is not Standing.OPEN)
        return min(closed, key=severity, default=None)

    def _current(self, owner: Owner, now: int) -> Rate:
        rate, minute = self.rates[owner], now // MINUTE_MS
        # A minute's grace, for a process whose clock or batch is a little behind.
        return rate if minute <= rate.minute <= minute + 1 else Rate(minute, 0, 0, rate.in_flight)

    def _count(self, hold: Hold, now: int) -> TooFast | None:
        counted = {}
        for owner, most in hold.rates:
            minute, requests, tokens, in_flight = self._current(owner, now)
            if most.requests_per_minute and requests >= most.requests_per_minute:
                return TooFast(owner, "requests_per_minute", _seconds_left(minute, now))
            if most.tokens_per_minute and tokens >= most.tokens_per_minute:
                return TooFast(owner, "tokens_per_minute", _seconds_left(minute, now))
            if most.max_concurrent and in_flight >= most.max_concurrent:
                return TooFast(owner, "max_concurrent", 1.0)
            requests += hold.is_request or owner[0] != "user"
            counted[owner] = _rate((minute, requests, tokens + hold.tokens, in_flight + 1))
        self.rates.update(counted)
        return None

    def settle(
        self, hold: Hold, nanos: int, tokens: int, now: int, *, released: bool = False
    ) -> None:
        """`released`: the hold was reclaimed already, and only the charge is new."""
        balances, freed = self.balances, 0 if released else hold.nanos
        for account, _ in hold.budgets:
            spent, held, granted, alerted = balances[account]
            # A total that stops at the column's maximum is still above every limit.
            spent = spent + nanos if spent + nanos < MAX_NANOS else MAX_NANOS
            balances[account] = _balance((spent, held - freed, granted, alerted))
        for owner, _ in hold.rates:
            minute, requests, counted, in_flight = self._current(owner, now)
            counted = min(counted + max(0, tokens - hold.tokens), MAX_NANOS)
            self.rates[owner] = _rate((minute, requests, counted, in_flight - (not released)))

    def alerts(self, limits: dict[Account, int], percents: tuple[int, ...]) -> Iterator[Alert]:
        lowest = min(percents, default=0)
        for account, limit in limits.items() if percents else ():
            balance = self.balances[account]
            total, used = balance.allowance(limit), 100 * balance.spent
            if limit and used >= lowest * total:
                for percent in sorted(
                    p for p in percents if balance.alerted < p and used >= p * total
                ):
                    self.balances[account] = balance._replace(alerted=percent)
                    yield Alert(*account, percent, balance.spent, total)


_balance = partial(tuple.__new__, Balance)  # a third of the cost of calling the class

_rate = partial(tuple.__new__, Rate)
