"""The writer's unfinished work. It outlives the actor, so a restart loses and repeats nothing."""

from collections import deque

from attrs import Factory, define

from ...protocol.errors import Refusal
from ...protocol.messages import Close, Commit, Message, Proposed, Settle
from ...protocol.records import AttemptKey
from ...storage.frames import Batch

Entry = Proposed | Settle | Commit | Close


@define(eq=False)
class Load:
    """A batch, with the messages that its receipt will answer."""

    batch: Batch
    entries: deque[Entry] = Factory(deque)

    def refuse(self, refusal: Refusal) -> None:
        entry: Message
        for entry in self.entries:
            entry.refuse(refusal)


@define
class Backlog:
    waiting: deque[Load] = Factory(deque)
    under_way: list[Load] = Factory(list)  # sent to the ledger
    unstored: dict[AttemptKey, Settle] = Factory(dict)  # charges whose commit failed
    fault: Refusal | None = None  # why the last commit failed

    def refuse_waiting(self, refusal: Refusal) -> None:
        while self.waiting:
            self.waiting.popleft().refuse(refusal)
