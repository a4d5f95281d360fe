"""The identity actor: who a session belongs to."""

from ...protocol.errors import Code, Refusal
from ...protocol.messages import Admit, Bind, OpenSession, ToIdentity
from ..actor import Actor


class Identity(Actor[ToIdentity]):
    name = "identity"

    def handle(self, message: ToIdentity) -> None:
        if isinstance(message, Admit):
            self.system.classifier.send(message)
        else:
            self._open(message)

    def _open(self, message: OpenSession) -> None:
        settings, user = self.system.settings.identity, message.user
        if user is None and settings.provider != "local":
            advice = f"identity.provider {settings.provider} is not available; pass user="
            return message.refuse(Refusal(Code.IDENTITY_REQUIRED, advice))
        user = user or settings.local_user_id
        return self.system.writer.send(Bind(message.reply, message.session_id, user))
