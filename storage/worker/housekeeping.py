"""Folding the daily totals and pruning, in small steps, since callers wait for the commit."""

import time

from ...protocol.config.policy import Policy
from ..backends.sql import Db
from ..reports import rollups
from ..tables import retention

_PRUNE_SECONDS = 60.0
_PRUNE_MORE_SECONDS = 0.05
_LEAST_FOLD_ROWS = 100


class Housekeeper:
    def __init__(self) -> None:
        self._unrolled = 0
        self._next_prune = time.monotonic() + _PRUNE_SECONDS

    def after(self, db: Db, charges: int, policy: Policy, now: int) -> None:
        """Call this in a transaction that has stored that many charges."""
        self._unrolled += charges
        # Large steps are cheaper, but in a file they may lengthen a commit only in proportion.
        due = min(rollups.FOLD_ROWS, max(_LEAST_FOLD_ROWS, 4 * charges))
        due = rollups.FOLD_ROWS if db.concurrent else due
        if self._unrolled >= due and db.lock_totals():
            self._unrolled = due if rollups.fold(db, self._unrolled + due) else 0
        if charges and time.monotonic() >= self._next_prune and db.lock_totals():
            more = any(retention.prune(db, policy, now).values())
            self._next_prune = time.monotonic() + (_PRUNE_MORE_SECONDS if more else _PRUNE_SECONDS)
