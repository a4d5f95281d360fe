"""Keeping it running: health, bindings, backups and retention."""

import os
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from functools import partial

from attrs import frozen

from ..core.session import check_id
from ..protocol.commands import Bind, Flush, Forget, Prune, Revoke
from ..protocol.config.warnings import doubts
from ..protocol.errors import GovernorError
from ..protocol.host import Identity
from ..protocol.records import OpenedSession
from ..storage import files
from ..storage.reports import queries
from ..storage.reports.verify import Verification, verify
from ..storage.tables import policies
from .access import AUDIT, MANAGE, READ, Service, invalid, needs


@frozen
class Health:
    ok: bool
    problems: tuple[str, ...]
    """What makes the governor refuse calls now."""
    warnings: tuple[str, ...]
    config_revision: int
    attempts_in_flight: int
    unstored_charges: int
    restarts: dict[str, int]
    open_routes: tuple[str, ...]


class OperationMethods(Service):
    config_notice: str | None = None

    @needs(READ)
    async def health(self) -> Health:
        """Test that the ledger takes a write, and say what is wrong, if anything is."""
        runtime, system = self._runtime, self._system
        problems, warnings = [], []
        try:
            await runtime.command(Flush)
            imported = await runtime.read(policies.last_imported, brief=True)
            if self.config_notice and imported == system.ledger.last_imported:
                warnings.append(self.config_notice)
            warnings += doubts(system.ledger.policy, system.catalogue)
            if pending := await runtime.read(queries.count_left_pending, brief=True):
                warnings.append(
                    f"{pending} decisions are not in their conversation's log; "
                    "the next start tries them again"
                )
        except GovernorError as error:
            problems.append(error.message)
        problems += [refusal.message for refusal in runtime.supervisor.down.values()]
        return Health(
            ok=not problems,
            problems=tuple(dict.fromkeys(problems)),
            warnings=tuple(warnings),
            config_revision=system.ledger.policy.revision,
            attempts_in_flight=len(runtime.attempts),
            unstored_charges=len(system.desk.kept),
            restarts=runtime.supervisor.restarts,
            open_routes=tuple(
                name for name, c in system.circuits.troubled.items() if c.open_until is not None
            ),
        )

    @needs(AUDIT)
    async def verify(self) -> Verification:
        """Recompute the totals, charges and hashes from the rows, and report any difference."""
        await self._note("verify")
        return await self._runtime.read(verify)

    @needs(MANAGE)
    async def bind(
        self, session_id: str, user_id: str, *, expires_at: datetime | str | None = None
    ) -> None:
        """Bind a session ahead of its use, renew its binding, or take back its revocation."""
        check_id("session", session_id)
        check_id("user", user_id)
        try:
            moment = (
                datetime.fromisoformat(expires_at) if isinstance(expires_at, str) else expires_at
            )
            identity = Identity(user_id, expires_at=moment)
        except ValueError:
            raise invalid(
                "expires_at must be a time with a zone, such as 2027-03-31T18:00Z"
            ) from None
        act = self._act("bind", session_id)
        _: OpenedSession = await self._runtime.command(
            lambda reply: Bind(reply, session_id, identity, act=act)
        )

    @needs(MANAGE)
    async def revoke_session(self, session_id: str) -> int:
        """End the binding of a session and its descendants. Returns how many it ended."""
        check_id("session", session_id)
        act = self._act("revoke_session", session_id)
        return await self._runtime.command(lambda reply: Revoke(reply, act, of_user=False))

    @needs(MANAGE)
    async def revoke_user(self, user_id: str) -> int:
        """End the bindings of all the sessions that a user has now."""
        check_id("user", user_id)
        act = self._act("revoke_user", user_id)
        return await self._runtime.command(lambda reply: Revoke(reply, act, of_user=True))

    @needs(MANAGE)
    async def forget_user(self, user_id: str) -> None:
        """Remove a user's display attributes. The billing facts stay."""
        check_id("user", user_id)
        act = self._act("forget_user", user_id)
        return await self._runtime.command(lambda reply: Forget(reply, act))

    @needs(MANAGE)
    async def prune(self, *, progress: Callable[[int], object] | None = None) -> dict[str, int]:
        """Delete what `retention` no longer keeps. Returns how many rows of each kind went."""
        await self._note("prune")
        total: Counter[str] = Counter()
        while True:
            gone: dict[str, int] = await self._runtime.command(Prune)
            total.update(gone)
            if not any(gone.values()):
                return dict(total)
            if progress is not None:
                progress(total.total())

    @needs(MANAGE, remote=False)
    async def backup(self, path: str | os.PathLike[str]) -> None:
        """Copy the ledger to a new owner-only file, while calls go on."""
        target = files.expanded(path).absolute()
        if os.path.lexists(target):
            raise invalid(f"{target} exists already; name a new file")
        await self._note("backup", target)
        store = self._system.ledger.store
        await self._runtime.read(lambda db: files.write_whole(target, partial(store.back_up, db)))
