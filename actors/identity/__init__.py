"""The identity actor: who a session belongs to."""

from functools import partial

from ...protocol.commands import Bind
from ...protocol.errors import Code, GovernorError
from ...protocol.host import Identity as Person
from ...protocol.messages import Admit, OpenSession, ToIdentity
from ..runtime.actor import Actor
from .providers import lower_case


class Identity(Actor[ToIdentity]):
    name = "identity"

    def handle(self, message: ToIdentity) -> None:
        system = self.system
        if isinstance(message, Admit):
            session = message.session
            can_lapse = session.expires_at is not None or session.revoked
            # If the binding was renewed elsewhere, the commit finds that out and sends this back.
            if can_lapse and (lapse := session.lapse(system.clock.now())):
                return self.turn_down(message, lapse)
            return system.classifier.send(message)
        if system.identify is None or (message.headers is None and message.peer is None):
            return self._bind(message, Person(message.user) if message.user else None)
        return self.later(message, partial(self._check, message))

    async def _check(self, message: OpenSession) -> None:
        assert self.system.identify is not None
        person = await self.system.identify(lower_case(message.headers or {}), message.peer)
        if person is None:
            raise GovernorError(Code.IDENTITY_REQUIRED, "the request carries no credentials")
        if message.user not in (None, person.user_id):
            raise GovernorError(Code.IDENTITY_INVALID, "the credentials are another user's")
        self._bind(message, person)

    def _bind(self, message: OpenSession, person: Person | None) -> None:
        settings = self.system.settings.identity
        local = settings.local_user_id if settings.provider == "local" else None
        if person is None and local and message.headers is not None:
            person = Person(local)  # a caller from outside never takes over a stored binding
        self.system.writer.send(
            Bind(message.reply, message.session_id, person, local, message.parent, message.fork)
        )
