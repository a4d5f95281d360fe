"""The tally, which admits a hold or says which limit stops it.

The ledger's transaction runs it on the stored totals, and what-if on totals of its own.
"""

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from attrs import Factory, define, frozen

from .accounts import Account, Balance, Subject
from .holds import Hold
from .limits import BudgetLimit
from .prices import MAX_NANOS
from .tasks import TaskKey, TaskSpend

MINUTE_MS = 60_000


class Rate(NamedTuple):
    """A subject's counts in one clock minute."""

    minute: int = 0
    requests: int = 0
    tokens: int = 0
    in_flight: int = 0


class Room(Enum):
    """Whether a budget can take a hold."""

    ENOUGH = auto()
    HELD = auto()  # there would be, but calls in flight may use it up
    SPENT = auto()


def room(limit: int, balance: Balance, need: int | None) -> Room:
    left = balance.left(limit)
    if limit and (need is None or left - balance.held >= need):
        return Room.ENOUGH
    return Room.HELD if left > 0 and balance.held else Room.SPENT


@frozen
class NoRoom:
    account: Account
    limit: int
    balance: Balance

    @property
    def left(self) -> int:
        return self.balance.left(self.limit)


@frozen
class TooFast:
    subject: Subject
    key: str  # the field of `RateLimits` that was reached
    retry_after: float


@frozen
class TaskExhausted:
    pass


Stop = NoRoom | TooFast | TaskExhausted


@frozen
class Alert:
    """A budget has passed this share of its limit, for the first time in its period."""

    kind: str
    name: str
    period: str
    percent: int
    spent_nanos: int
    limit_nanos: int


@define
class Tally:
    """It must have an entry for each account, subject and task that it is asked about."""

    balances: dict[Account, Balance] = Factory(dict)
    rates: dict[Subject, Rate] = Factory(dict)
    tasks: dict[TaskKey, TaskSpend] = Factory(dict)

    def admit(self, hold: Hold, now: int) -> Stop | None:
        """Take the hold, or say what stops it and change nothing."""
        task, balances = hold.task, self.balances
        if task and task.must_fit and task.must_fit.is_exhausted(self.tasks[task.key], now):
            return TaskExhausted()
        full = [
            NoRoom(account, limit, balances[account])
            for account, limit in hold.limits.budgets
            if room(limit, balances[account], hold.need) is not Room.ENOUGH
        ]
        if full:
            return min(full, key=_severity)
        if hold.limits.rates and (too_fast := self._count(hold, now)):
            return too_fast
        for account, _ in hold.limits.budgets:
            spent, held, granted, alerted = balances[account]
            balances[account] = Balance(spent, min(held + hold.nanos, MAX_NANOS), granted, alerted)
        return None

    def _current(self, subject: Subject, now: int) -> Rate:
        rate, minute = self.rates[subject], now // MINUTE_MS
        # A minute's grace, for a process whose clock or batch is a little behind.
        if minute <= rate.minute <= minute + 1:
            return rate
        return Rate(minute, in_flight=rate.in_flight)

    def _count(self, hold: Hold, now: int) -> TooFast | None:
        counted = {}
        for subject, most in hold.limits.rates:
            minute, requests, tokens, in_flight = self._current(subject, now)
            seconds_left = ((minute + 1) * MINUTE_MS - now) / 1000
            if most.requests_per_minute and requests >= most.requests_per_minute:
                return TooFast(subject, "requests_per_minute", seconds_left)
            if most.tokens_per_minute and tokens >= most.tokens_per_minute:
                return TooFast(subject, "tokens_per_minute", seconds_left)
            if most.max_concurrent and in_flight >= most.max_concurrent:
                return TooFast(subject, "max_concurrent", 1.0)
            requests += hold.is_request or subject.kind == "route"
            counted[subject] = Rate(minute, requests, tokens + hold.tokens, in_flight + 1)
        self.rates.update(counted)
        return None

    def settle(
        self, hold: Hold, nanos: int, tokens: int, now: int, *, released: bool = False
    ) -> None:
        """Charge `nanos`, and release the hold unless it was `released` already."""
        balances, freed = self.balances, 0 if released else hold.nanos
        for account, _ in hold.limits.budgets:
            spent, held, granted, alerted = balances[account]
            # A total that stops at the column's maximum is still above every limit.
            spent = min(spent + nanos, MAX_NANOS)
            balances[account] = Balance(spent, held - freed, granted, alerted)
        for subject, _ in hold.limits.rates:
            minute, requests, counted, in_flight = self._current(subject, now)
            counted = min(counted + max(0, tokens - hold.tokens), MAX_NANOS)
            self.rates[subject] = Rate(minute, requests, counted, in_flight - (not released))

    def alerts(self, budgets: Iterable[BudgetLimit], percents: Iterable[int]) -> Iterator[Alert]:
        """Those that these budgets have newly earned."""
        percents = sorted(percents)
        for account, limit in budgets:
            balance = self.balances[account]
            allowance = balance.allowance(limit)
            for percent in percents:
                if not limit or 100 * balance.spent < percent * allowance:
                    break
                if percent > balance.alerted:
                    self.balances[account] = balance._replace(alerted=percent)
                    yield Alert(
                        kind=account.kind,
                        name=account.name,
                        period=account.period.name,
                        percent=percent,
                        spent_nanos=balance.spent,
                        limit_nanos=allowance,
                    )


def _severity(stop: NoRoom) -> tuple[int, int]:
    """A budget that is spent comes before one that is only held, and then the tightest."""
    return (1, stop.left - stop.balance.held) if stop.left > 0 else (0, 0)
