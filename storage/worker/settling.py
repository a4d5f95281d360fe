"""Ending attempts: each hold becomes one usage row, and its charge goes into the balances."""

from collections.abc import Sequence

from attrs import evolve, frozen

from ...protocol.quota.holds import Hold
from ...protocol.quota.tally import Tally
from ...protocol.records import Bill, Charge
from ...protocol.values import Usage
from ..backends.sql import Db
from ..frames import Admission
from ..tables import affinity, decisions, holds, set_aside, tasks, usage
from ..tables.usage import Charged

_NOTHING = Charged("not_dispatched", nanos=0, tokens=0)


@frozen(weakref_slot=False)
class Ending:
    charge: Charge
    hold: Hold
    admission: Admission | None = None  # if this worker remembers it
    failure: str | None = None  # why it cannot be made into a usage row


def settle(db: Db, endings: Sequence[Ending], tally: Tally, now: int) -> int:
    """Settling an attempt again does nothing. Returns how many the ledger had lost."""
    unheld = usage.of_unheld(db, [ending.charge.key for ending in endings])
    settled, task_tokens, lost = [], [], 0
    for ending in endings:
        charge, hold = ending.charge, ending.hold
        earlier, is_released = _NOTHING, charge.key in unheld
        if is_released:
            if row := unheld[charge.key]:
                if not _corrects(charge, row):
                    continue
                usage.delete(db, charge.key)
                earlier = row
            elif (nanos := set_aside.take(db, charge.key)) is not None:
                earlier = Charged("indeterminate", nanos=nanos, tokens=0)
            elif ending.admission is not None:
                _store_decision_again(db, ending.admission)
                lost += 1
            else:
                continue
        tokens = charge.bill.usage.total_tokens
        tally.settle(
            hold, charge.bill.credit_nanos - earlier.nanos, tokens, now, released=is_released
        )
        if ending.failure is not None:
            set_aside.insert(db, charge, ending.failure)
        elif hold.task:
            task_tokens.append((hold.task, tokens - earlier.tokens))
        settled.append(ending)

    charges = [ending.charge for ending in settled if ending.failure is None]
    usage.insert(db, charges)
    affinity.remember(db, charges)
    tasks.add(db, task_tokens)
    holds.release(db, [ending.charge.key for ending in settled])
    return lost


def _corrects(charge: Charge, row: Charged) -> bool:
    """Whether this is the truth about an attempt that another governor had given up for dead."""
    was_presumed = row.state in ("indeterminate", "not_dispatched")
    return was_presumed and charge.bill.state not in (row.state, "indeterminate")


def _store_decision_again(db: Db, admission: Admission) -> None:
    if not decisions.stored_hashes(db, [admission.key]):
        decisions.insert(db, [admission.row], [admission.candidate_set])


def without_estimate(ending: Ending) -> Ending:
    """For `missing_usage: free`, under which an attempt whose process died costs nothing."""
    if ending.charge.bill.state != "indeterminate":
        return ending
    bill = Bill("indeterminate", Usage(), usage_missing=True)
    return evolve(ending, charge=evolve(ending.charge, bill=bill))
