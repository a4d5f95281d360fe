"""Finding the items that make a batch fail, so that the others can be committed."""

from collections.abc import Callable, Sequence
from typing import Any

from attrs import evolve, frozen

from ...protocol.commands import Command
from ...protocol.errors import Refusal
from ...protocol.logs import log_fault
from ..backends.backend import unavailable
from ..frames import Batch, Rejection
from .settling import Ending
from .transaction import Result, Skipped

Trial = Callable[[Batch, Sequence[Ending]], Exception | None]


@frozen(kw_only=True)
class SoundBatch:
    batch: Batch
    endings: list[Ending]
    unstorable: list[int]  # the positions of the admissions that were taken out

    def completing(self, result: Result) -> Result:
        """With a verdict for each admission of the original batch."""
        for position in self.unstorable:
            result.verdicts.insert(position, Rejection.UNSTORABLE)
        return result


def without_culprits(batch: Batch, endings: list[Ending], trial: Trial, ledger: str) -> SoundBatch:
    """A charge that fails alone is set aside. A command or an admission that does is refused."""
    empty = evolve(batch, commands=[], admissions=[])

    def checked_command(command: Command[Any]) -> Command[Any]:
        if error := trial(evolve(empty, commands=[command]), []):
            log_fault("a command could not be committed", error)
            cause = f"could not take this change ({type(error).__name__}); see the log"
            return Skipped(Refusal.of(unavailable(ledger, cause)))
        return command

    def checked_ending(ending: Ending) -> Ending:
        if error := trial(empty, [ending]):
            log_fault(
                "a charge could not be stored, and is set aside", error, ending.charge.request_id
            )
            return evolve(ending, failure=type(error).__name__)
        return ending

    admissions, unstorable = [], []
    for position, admission in enumerate(batch.admissions):
        if error := trial(evolve(empty, admissions=[admission]), []):
            log_fault("a decision could not be stored", error, admission.key.request_id)
            unstorable.append(position)
        else:
            admissions.append(admission)
    return SoundBatch(
        batch=evolve(
            batch, commands=list(map(checked_command, batch.commands)), admissions=admissions
        ),
        endings=list(map(checked_ending, endings)),
        unstorable=unstorable,
    )
