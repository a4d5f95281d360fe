"""This governor's attempts in flight, and the holds that no live attempt accounts for."""

from collections import deque
from collections.abc import Callable, Iterable

from ...protocol.logs import log
from ...protocol.records import NOT_DISPATCHED, AttemptKey, Charge
from ..backends.sql import Db
from ..frames import Admission, Batch, Open, Verdict
from ..tables import holds, set_aside
from .settling import Ending

_RECENT_CHARGES = 5000


class Flights:
    def __init__(self, opening: Open) -> None:
        self._owner = opening.owner
        self._granted = {admission.key: admission for admission in opening.in_flight}
        self._withdrawn = set(opening.withdrawn)
        # The true charges, for holds that a restore brings back or that a dead host leaves.
        self._recent: deque[Charge] = deque(maxlen=_RECENT_CHARGES)

    def endings(self, charges: list[Charge]) -> list[Ending]:
        """A charge that is not in flight has been stored already."""
        self._recent.extend(charges)
        found = {charge.key: charge for charge in charges}
        return [
            Ending(charge, admission.hold, admission)
            for key, charge in found.items()
            if (admission := self._granted.get(key)) and admission.hold
        ]

    def committed(self, batch: Batch, verdicts: Iterable[Verdict]) -> None:
        for charge in batch.charges:
            self._granted.pop(charge.key, None)
        for admission, verdict in zip(batch.admissions, verdicts, strict=True):
            if verdict is None and admission.hold:
                self._granted[admission.key] = admission

    def withdraw(self, admissions: Iterable[Admission]) -> None:
        self._withdrawn.update(admission.key for admission in admissions)

    def abandon(self) -> None:
        """The host has gone."""
        self._granted.clear()

    def of_the_dead(self, db: Db, is_alive: Callable[[str], bool]) -> list[Ending]:
        dead = [owner for owner in holds.owners(db) if not is_alive(owner)]
        keys = [key for owner in dead for key in holds.of_owner(db, owner)]
        return [Ending(Charge(*u.key, u.estimate), u.hold) for u in holds.unfinished(db, keys)]

    def strays(self, db: Db, *, are_expected: bool) -> list[Ending]:
        """This governor's own holds whose attempts are not in flight."""
        keys = [key for key in holds.of_owner(db, self._owner) if key not in self._granted]
        self._withdrawn.intersection_update(keys)
        if not keys:
            return []
        if not are_expected and (count := len(keys) - len(self._withdrawn)):
            log.warning(
                "the ledger has %d holds of calls that have ended, as after a restore or a "
                "failover; releasing them",
                count,
            )
        known: dict[AttemptKey, Charge] = {charge.key: charge for charge in self._recent}
        known |= {key: Charge(*key, NOT_DISPATCHED) for key in self._withdrawn}
        return [
            Ending(known.get(each.key) or Charge(*each.key, each.estimate), each.hold)
            for each in holds.unfinished(db, keys)
        ]


def set_aside_earlier(db: Db) -> list[Ending]:
    """To try again."""
    charges = {charge.key: charge for charge in set_aside.some(db)}
    return [Ending(charges[each.key], each.hold) for each in holds.unfinished(db, list(charges))]
