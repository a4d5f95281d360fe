"""What outlives any one actor: the mailboxes, the ledger and the published snapshots."""

from attrs import Factory, define

from ..protocol import messages
from ..protocol.circuits import Circuits
from ..protocol.config import Settings
from ..protocol.errors import Refusal
from ..protocol.records import Charge
from ..storage.batch import Receipt
from ..storage.ledger import Ledger
from ..storage.thread import Job
from .clock import Clock
from .mailbox import Mailbox


@define
class Desk:
    """The writer's unfinished work, which its successor picks up."""

    commit: tuple[int, Job[Receipt]] | None = None  # of that many messages in hand
    kept: list[Charge] = Factory(list)  # charges that the ledger has not taken yet
    fault: Refusal | None = None  # why the last commit failed


class System:
    def __init__(self, settings: Settings, ledger: Ledger, clock: Clock) -> None:
        self.settings = settings
        self.ledger = ledger
        self.clock = clock
        self.closing = False
        self.circuits = Circuits()  # published by the breaker
        self.desk = Desk()

        # A request has one message under way, and leaves at most one notice behind in a mailbox.
        capacity = 4 * settings.runtime.max_in_flight + 1024
        self.identity: Mailbox[messages.ToIdentity] = Mailbox(capacity)
        self.classifier: Mailbox[messages.ToClassifier] = Mailbox(capacity)
        self.router: Mailbox[messages.ToRouter] = Mailbox(capacity)
        self.quota: Mailbox[messages.ToQuota] = Mailbox(capacity)
        self.breaker: Mailbox[messages.ToBreaker] = Mailbox(capacity)
        self.writer: Mailbox[messages.ToWriter] = Mailbox(capacity)

    def close(self) -> None:
        for box in (self.identity, self.classifier, self.router, self.quota, self.breaker):
            box.close()
        self.writer.close()
