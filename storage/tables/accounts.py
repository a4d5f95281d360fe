"""Running totals, read once and written once in each transaction."""

from collections.abc import Iterable, Sequence

from ...protocol.quota.limits import Account, Balance, Hold, budgets_of
from ...protocol.quota.tally import Rate, Tally
from ..backends.sql import Bulk, Db, gathered

_BALANCE = "spent_nanos, held_nanos, granted_nanos, alerted_percent"
_RATE = "minute, requests, tokens, in_flight"


def _reader(table: str, key: str, values: str) -> Bulk:
    """One aggregated row, since fetching each row gives up the GIL."""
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


def balances(db: Db, wanted: Iterable[Account]) -> dict[Account, Balance]:
    found = dict.fromkeys(wanted, Balance())
    for (rows,) in db.bulk(_READ_BALANCES, list(found)):
        for row in gathered(rows):
            found[row[0], row[1], row[2]] = Balance._make(row[3:])
    return found


def store(db: Db, changed: Iterable[tuple[Account, Balance]]) -> None:
    db.bulk(_WRITE_BALANCES, [account + balance for account, balance in changed])


def load(db: Db, holds: Sequence[Hold]) -> Tally:
    rates = dict.fromkeys([owner for hold in holds for owner, _ in hold.rates], Rate())
    for (rows,) in db.bulk(_READ_RATES, list(rates)):
        rates.update({(kind, name): Rate(*rate) for kind, name, *rate in gathered(rows)})
    return Tally(balances(db, budgets_of(holds)), rates)


def save(db: Db, tally: Tally, loaded: Tally) -> None:
    store(db, [item for item in tally.balances.items() if item[1] is not loaded.balances[item[0]]])
    db.bulk(
        _WRITE_RATES, [o + rate for o, rate in tally.rates.items() if rate is not loaded.rates[o]]
    )
