"""The governor, as its host holds it."""

from collections.abc import Mapping

import anyio

from ..actors.runtime.events import Subscription
from ..actors.supervisor import Supervisor
from ..admin import Admin
from ..protocol.config.catalogue import Catalogue
from ..protocol.errors import Code
from ..protocol.values import Classification, Prompt, check_count
from .runtime import Runtime
from .session import Session, Sessions


class Governor:
    """Get one from `open_governor`, and use it on the event loop that opened it."""

    def __init__(self, runtime: Runtime, admin: Admin) -> None:
        self._runtime = runtime
        self._sessions = Sessions(runtime)
        self._listing = anyio.Lock()  # so that a slow, older answer cannot replace a newer one
        self.admin = admin
        """Policy, reports and upkeep."""
        self.supervisor: Supervisor = runtime.system.supervisor
        """Restarts the actors."""

    async def session(
        self,
        id: str,
        *,
        user: str | None = None,
        headers: Mapping[str, str] | None = None,
        peer: str | None = None,
        parent: str | None = None,
    ) -> Session:
        """Open or resume a session.

        The host vouches for `user`. With `headers` and `peer`, the identity provider decides.
        A child takes the identity of the session named `parent`. With none of these, a stored
        binding stands.
        """
        return await self._sessions.open(id, user=user, headers=headers, peer=peer, parent=parent)

    def subscribe(self, buffer: int = 10_000) -> Subscription:
        """Decision, usage and breaker events from now on. A full buffer drops them."""
        check_count("buffer", buffer, 1)
        self._runtime.system.check_open()
        return Subscription(self._runtime.system.events, buffer)

    async def refresh_catalogue(self) -> None:
        """Ask the harness for its models again. If that fails, the last answer stays in force."""
        system = self._runtime.system
        if (listing := system.harness.catalogue) is not None:
            async with self._listing:
                system.catalogue.current = await system.callbacks.ask(
                    "the harness's catalogue", Code.PROVIDER_UNAVAILABLE, Catalogue.of, listing
                )

    async def classify(self, prompt: str | Prompt) -> Classification:
        """What the local stages make of a prompt. Nothing is charged or stored."""
        return await self._runtime.system.classify(
            prompt if isinstance(prompt, Prompt) else Prompt(prompt)
        )
