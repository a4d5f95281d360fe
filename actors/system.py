"""What outlives any one actor: the mailboxes, the ledger and the published snapshots."""

from collections.abc import Awaitable, Callable, Mapping

from anyio.abc import TaskGroup
from attrs import Factory, define

from ..protocol import messages
from ..protocol.circuits import Circuits
from ..protocol.commands import ToWriter
from ..protocol.config.catalogue import Catalogue
from ..protocol.config.settings import Settings
from ..protocol.errors import Refusal
from ..protocol.host import AuxiliaryCall, Extensions, Harness, Identity
from ..protocol.records import Charge
from ..protocol.values import Classification
from ..storage.batch import Receipt
from ..storage.ledger import Ledger
from ..storage.thread import Job
from .runtime.callbacks import Callbacks
from .runtime.clock import Clock
from .runtime.events import Subscription
from .runtime.mailbox import Mailbox
from .runtime.replies import Future, Replies

Identify = Callable[[Mapping[str, str], str | None], Awaitable[Identity | None]]
Consult = Callable[[messages.Admit, str, AuxiliaryCall], Awaitable[str]]


@define
class Desk:
    """The writer's unfinished work, which its successor picks up."""

    commit: tuple[int, Job[Receipt]] | None = None  # of that many messages in hand
    kept: list[Charge] = Factory(list)  # charges that the ledger has not taken yet
    fault: Refusal | None = None  # why the last commit failed


class System:
    identify: Identify | None = None
    """Checks credentials. It outlives the identity actor, and so does its key set."""
    classify_text: Callable[..., Classification]
    """The local model, which is loaded once."""
    consult: Consult
    """Makes the classifier's call. It is the front door's, since it runs the attempt loop."""
    background: TaskGroup
    """For work that must outlive the actor that started it."""

    def __init__(
        self,
        settings: Settings,
        ledger: Ledger,
        clock: Clock,
        harness: Harness,
        extensions: Extensions,
    ) -> None:
        self.harness = harness
        self.extensions = extensions
        self.callbacks = Callbacks(settings.runtime.callback_timeout_ms)
        self.replies = Replies()
        self.catalogue = Catalogue()
        self.consultations: dict[str, Future[Classification]] = {}  # under way, by cache key
        self.settings = settings
        self.ledger = ledger
        self.clock = clock
        self.subscribers: list[Subscription] = []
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
        self.writer: Mailbox[ToWriter] = Mailbox(capacity)

    def close(self) -> None:
        for box in (self.identity, self.classifier, self.router, self.quota, self.breaker):
            box.close()
        self.writer.close()
        for subscription in list(self.subscribers):
            subscription.end()
