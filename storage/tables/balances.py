"""`balances` and `rates`: running totals, read once and written once in each transaction."""

from collections.abc import Iterable

from ...protocol.quota.accounts import Account, Balance, Subject
from ...protocol.quota.limits import Limits
from ...protocol.quota.periods import Period, Span
from ...protocol.quota.tally import Rate, Tally
from ..backends.sql import Bulk, Db, gathered
from ..query import brief_query, query

_BALANCE = "spent_nanos, held_nanos, granted_nanos, alerted_percent"
_RATE = "minute, requests, tokens, in_flight"


def _reader(table: str, key: str, values: str) -> Bulk:
    """The rows come back as one JSON value, which is quicker than fetching each."""
    names = key.split(", ")
    return Bulk(
        ", ".join(f"wanted_{name}" for name in names),
        f"SELECT json_group_array(json_array({key}, {values})) FROM batch CROSS JOIN {table}"
        f" WHERE {' AND '.join(f'{name} = wanted_{name}' for name in names)}",
    )


def _writer(table: str, key: str, values: str) -> Bulk:
    updates = ", ".join(f"{name} = excluded.{name}" for name in values.split(", "))
    return Bulk(
        f"{key}, {values}",
        f"INSERT INTO {table} ({key}, {values}) SELECT * FROM batch WHERE true"
        f" ON CONFLICT ({key}) DO UPDATE SET {updates}",
    )


_READ_BALANCES = _reader("balances", "kind, name, period", _BALANCE)
_WRITE_BALANCES = _writer("balances", "kind, name, period", _BALANCE)
_READ_RATES = _reader("rates", "kind, name", _RATE)
_WRITE_RATES = _writer("rates", "kind, name", _RATE)


def key_of(account: Account) -> tuple[str, str, str]:
    """The columns `kind`, `name` and `period`."""
    return account.kind, account.name, account.period.name


@brief_query
def of(db: Db, wanted: list[Account]) -> dict[Account, Balance]:
    by_key = {key_of(account): account for account in wanted}
    found = dict.fromkeys(wanted, Balance())
    for (rows,) in db.bulk(_READ_BALANCES, list(by_key)):
        for kind, name, period, *balance in gathered(rows):
            found[by_key[kind, name, period]] = Balance(*balance)
    return found


def store(db: Db, changed: Iterable[tuple[Account, Balance]]) -> None:
    db.bulk(_WRITE_BALANCES, [key_of(account) + balance for account, balance in changed])


@query
def granted(db: Db) -> dict[Account, Balance]:
    """Every account that has adjustments, with nothing else in its balance."""
    found = {}
    for kind, name, period, nanos in db.run(
        "SELECT kind, name, period, granted_nanos FROM balances WHERE granted_nanos != 0"
    ):
        span: Span = "week" if "W" in period else "month" if len(period) == 7 else "day"
        found[Account(kind, name, Period(span, period))] = Balance(granted=nanos)
    return found


@brief_query
def load_tally(db: Db, distinct: list[Limits]) -> Tally:
    """The totals that these limits are counted on."""
    rates = {rate.subject: Rate() for limits in distinct for rate in limits.rates}
    for (rows,) in db.bulk(_READ_RATES, list(rates)):
        rates.update({Subject(kind, name): Rate(*rate) for kind, name, *rate in gathered(rows)})
    return Tally(
        balances=of(db, [budget.account for limits in distinct for budget in limits.budgets]),
        rates=rates,
    )


def save_tally(db: Db, tally: Tally, loaded: Tally) -> None:
    """Write the totals that have been touched since they were `loaded`."""
    store(
        db, [(key, now) for key, now in tally.balances.items() if now is not loaded.balances[key]]
    )
    db.bulk(
        _WRITE_RATES,
        [key + now for key, now in tally.rates.items() if now is not loaded.rates[key]],
    )
