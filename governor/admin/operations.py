"""Keeping it running: health, bindings, backups and retention."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime

from attrs import frozen

from ..protocol.commands import AdminBind, Flush, Forget, Prune, Revoke
from ..protocol.config.warnings import warnings_about
from ..protocol.errors import GovernorError
from ..protocol.host import Identity
from ..protocol.sessions import Claims, Opening, check_id
from ..storage import files, transfer
from ..storage.reports import health
from ..storage.reports.health import LooseEnds
from ..storage.reports.statistics import MAX_UNMEASURED
from ..storage.reports.verify import Verification, verify
from ..storage.tables import policies
from .access import AUDIT, MANAGE, READ, Service, invalid, needs


@frozen(kw_only=True)
class Health:
    """Whether the governor can serve calls, and what needs attention."""

    ok: bool
    problems: tuple[str, ...]
    """What makes the governor refuse calls now."""
    warnings: tuple[str, ...]
    config_revision: int
    attempts_in_flight: int
    unstored_charges: int
    """Charges that wait in memory for the ledger to take writes again."""
    set_aside_charges: int
    """Charges that are stored and counted, but could not be made into usage rows."""
    indeterminate_attempts: int
    """This month's attempts whose process died, and that were charged by estimate."""
    restarts: dict[str, int]
    worker_restarts: int
    open_routes: tuple[str, ...]


def _warnings(ends: LooseEnds) -> Iterator[str]:
    if ends.pending_decisions:
        yield (
            f"{ends.pending_decisions} decisions are not in their conversation's log; "
            "the next start tries them again"
        )
    if ends.unrefunded_estimates:
        yield (
            f"{ends.unrefunded_estimates} attempts this month are indeterminate, since their "
            "process died, and are charged by estimate; list them with `governor usage --state "
            "indeterminate`, and give one back with `governor refund`"
        )
    for route, share in ends.missing_usage.items():
        if share > MAX_UNMEASURED:
            yield (
                f"{share:.0%} of the recent answers of {route} came without usage, so the ledger "
                "cannot know what they cost; check that its server reports usage, also in streams"
            )
    if ends.set_aside_charges:
        yield (
            f"{ends.set_aside_charges} charges could not be stored as usage rows, and are set "
            "aside in the table set_aside_charges; they count toward budgets, but not in reports"
        )


class OperationMethods(Service):
    @property
    def config_notice(self) -> str | None:
        """Set if, at start-up, the config differed from the policy that was last imported."""
        return self._notice.text if self._notice else None

    @needs(READ)
    async def health(self) -> Health:
        """Test that the ledger takes a write, and say what is wrong, if anything is."""
        system, ends = self._system, LooseEnds()
        problems, warnings = [], []
        try:
            await system.commit(Flush())
            policy, notice = system.ledger.policy.current, self._notice
            if notice and notice.imported == await self._read(policies.imported_fingerprint):
                warnings.append(notice.text)
            month_began = f"{policy.day(system.clock.now())[:7]}-01"
            ends = await self._read(health.loose_ends, month_began)
            warnings += [*warnings_about(policy, system.catalogue.current), *_warnings(ends)]
        except GovernorError as error:
            problems.append(error.message)
        problems += [refusal.message for refusal in system.supervisor.down.values()]
        unstored, circuits = len(system.backlog.unstored), system.circuits.current.troubled
        return Health(
            ok=not problems,
            problems=tuple(dict.fromkeys(problems)),
            warnings=tuple(warnings),
            config_revision=system.ledger.policy.current.revision,
            attempts_in_flight=len(system.ledger.in_flight) - unstored,
            unstored_charges=unstored,
            set_aside_charges=ends.set_aside_charges,
            indeterminate_attempts=ends.indeterminate_attempts,
            restarts=system.supervisor.restarts,
            worker_restarts=system.ledger.restarts,
            open_routes=tuple(name for name, c in circuits.items() if c.open_until is not None),
        )

    @needs(AUDIT)
    async def verify(self) -> Verification:
        """Recompute the totals, charges and hashes from the rows, and report any difference."""
        await self._audit_read("verify")
        return await self._read(verify)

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
        opening = Opening(session_id=session_id, claims=Claims.of(identity), by_administrator=True)
        await self._system.commit(AdminBind(self._entry("bind", session_id), opening))

    @needs(MANAGE)
    async def revoke_session(self, session_id: str) -> int:
        """End the binding of a session and its descendants. Returns how many it ended."""
        check_id("session", session_id)
        entry = self._entry("revoke_session", session_id)
        return await self._system.commit(Revoke(entry, of_user=False))

    @needs(MANAGE)
    async def revoke_user(self, user_id: str) -> int:
        """End the bindings of all the sessions that a user has now."""
        check_id("user", user_id)
        entry = self._entry("revoke_user", user_id)
        return await self._system.commit(Revoke(entry, of_user=True))

    @needs(MANAGE)
    async def forget_user(self, user_id: str) -> None:
        """Remove a user's display attributes. The billing facts stay."""
        check_id("user", user_id)
        entry = self._entry("forget_user", user_id)
        return await self._system.commit(Forget(entry))

    @needs(MANAGE)
    async def prune(self, *, progress: Callable[[int], object] | None = None) -> dict[str, int]:
        """Delete what `retention` no longer keeps. Returns how many rows of each kind went."""
        await self._audit_read("prune")
        total: Counter[str] = Counter()
        while True:
            gone = await self._system.commit(Prune())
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
        await self._audit_read("backup", target)
        await self._read(transfer.back_up, str(target))
