"""The identity actor: who a session belongs to."""

from functools import partial

from ...protocol.commands import Bind
from ...protocol.config.settings import IdentitySettings
from ...protocol.errors import Code, GovernorError
from ...protocol.host import Identity as Person
from ...protocol.messages import Admit, Close, Commit, OpenSession, Sender
from ...protocol.sessions import Claims, Opening
from ..runtime.actor import Stage
from ..runtime.clock import Clock
from ..runtime.mailbox import Mailbox
from .credentials import Identify, lower_case

ToIdentity = Admit | OpenSession | Close


class Identity(Stage[ToIdentity]):
    name = "identity"

    def __init__(
        self,
        mailbox: Mailbox[ToIdentity],
        *,
        classifier: Sender[Admit | Close],
        router: Sender[Admit],
        writer: Sender[Commit],
        identify: Identify | None,
        settings: IdentitySettings,
        clock: Clock,
    ) -> None:
        super().__init__(mailbox, classifier)
        self._classifier, self._router, self._writer = classifier, router, writer
        self._identify, self._clock = identify, clock
        self._local_user = settings.local_user_id if settings.provider == "local" else None

    def handle(self, message: ToIdentity) -> None:
        if isinstance(message, Admit):
            session = message.findings.session
            can_lapse = session.expires_at is not None or session.revoked
            # If the binding was renewed elsewhere, the commit finds that out and sends this back.
            if can_lapse and (lapse := session.lapse(self._clock.now())):
                self._router.send(message.refused(lapse))
            else:
                self._classifier.send(message)
        elif isinstance(message, OpenSession):
            if self._identify is None or (message.headers is None and message.peer is None):
                self._bind(message, Person(message.user) if message.user else None)
            else:
                work = partial(self._check_credentials, self._identify, message)
                self.later(message, work, router=self._router)

    async def _check_credentials(self, identify: Identify, message: OpenSession) -> None:
        person = await identify(lower_case(message.headers or {}), message.peer)
        if person is None:
            raise GovernorError(Code.IDENTITY_REQUIRED, "the request carries no credentials")
        if message.user not in (None, person.user_id):
            raise GovernorError(Code.IDENTITY_INVALID, "the credentials are another user's")
        self._bind(message, person)

    def _bind(self, message: OpenSession, person: Person | None) -> None:
        if person is None and self._local_user and message.headers is not None:
            person = Person(self._local_user)  # a caller from outside never takes over a binding
        opening = Opening(
            session_id=message.session_id,
            claims=Claims.of(person) if person else None,
            default_user=self._local_user,
            parent=message.parent,
            fork=message.fork,
        )
        self._writer.send(Commit(message.reply, Bind(opening)))
