"""Running totals, read once and written once in each transaction."""

from collections.abc import Iterable

import orjson

from ..protocol.credits import MAX_NANOS, Account, Balance
from .sql import Bulk, Db

# One aggregated row, since fetching each row gives up the GIL.
_READ = Bulk(
    "who, month",
    "SELECT json_group_array(json_array(user_id, period, spent_nanos, held_nanos))"
    " FROM batch CROSS JOIN balances WHERE period = month AND user_id = who",
)
_WRITE = Bulk(
    "user_id, period, spent, held",
    "INSERT INTO balances SELECT period, user_id, spent, held FROM batch WHERE true"
    " ON CONFLICT DO UPDATE"
    " SET spent_nanos = excluded.spent_nanos, held_nanos = excluded.held_nanos",
)


class Accounts:
    def __init__(self, db: Db, wanted: Iterable[Account]) -> None:
        self._db = db
        self._changed: set[Account] = set()
        self.balances = dict.fromkeys(wanted, Balance())
        for (rows,) in db.bulk(_READ, list(self.balances)):
            for user, period, spent, held in orjson.loads(rows):
                self.balances[user, period] = Balance(spent, held)

    def add(self, account: Account, spent: int, held: int) -> None:
        was_spent, was_held = self.balances[account]
        # A total that stops at the column's maximum is still above every limit.
        self.balances[account] = Balance(min(was_spent + spent, MAX_NANOS), was_held + held)
        self._changed.add(account)

    def save(self) -> None:
        self._db.bulk(_WRITE, [account + self.balances[account] for account in self._changed])
