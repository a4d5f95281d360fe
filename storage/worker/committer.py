"""Turns each batch into a commit, and finds what else must be settled along with it."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from ...protocol.commands import Flush
from ...protocol.config.policy import Policy
from ...protocol.errors import GovernorError
from ...protocol.logs import log
from ...protocol.quota.accounts import Account
from ...protocol.quota.tally import NoRoom
from ..backends.backend import Backend, CommitInDoubt
from ..backends.sql import Db
from ..frames import Batch, Open, Opened, Receipt
from ..tables import decisions, policies
from ..tables.policies import PolicyUpdate, PolicyVersion
from . import transaction
from .flights import Flights, set_aside_earlier
from .housekeeping import Housekeeper
from .isolation import without_culprits
from .settling import Ending
from .transaction import Result

_SWEEP_SECONDS, _UPKEEP_SECONDS = 1.0, 0.005


class _RollBack(Exception):
    pass


class Committer:
    """Its methods run one at a time, on the thread of the connection that writes."""

    def __init__(self, backend: Backend, opening: Open) -> None:
        self.tick_seconds = min(0.5, (backend.heartbeat or 1) / 2)
        """How often to call `tick` while no batch comes."""
        self._backend, self._owner = backend, opening.owner
        self._flights, self._housekeeper = Flights(opening), Housekeeper()
        self._repeats = opening.repeats
        self._rules = Policy()
        self._host_policy = opening.policy  # the version that the host was last told of
        self._clock_lead = opening.now - time.monotonic() * 1000  # the host may have a mock clock
        self._next_sweep = self._next_heartbeat = self._next_upkeep = 0.0
        self._awaited: dict[Account, float] = {}  # accounts that stopped a request, and when

    def open(self, db: Db) -> Opened:
        backend = self._backend
        backend.join(db, self._owner)
        with db.reading(brief=False):
            update = policies.update_since(db, self._host_policy)
            unconfirmed = decisions.pending_of_the_dead(db, partial(backend.is_alive, db))
        self._host_policy = update.version if update else self._host_policy
        self.tick(db, thorough=True)
        return Opened(
            policy=update,
            unconfirmed=unconfirmed,
            made_directory=backend.made_directory,
            host_lock=backend.host_lock,
        )

    def commit(self, db: Db, batch: Batch) -> Receipt:
        self._clock_lead = batch.now - time.monotonic() * 1000
        endings = self._flights.endings(batch.charges)
        try:
            is_flush = any(isinstance(command, Flush) for command in batch.commands)
            if is_flush or time.monotonic() >= self._next_sweep:
                endings += self._leftovers(db, thorough=is_flush)
            result, update = self._store(db, batch, endings)
        except Exception as error:
            self._next_sweep = 0
            if self._repeats or isinstance(error, CommitInDoubt):
                self.withdraw(batch)
                raise CommitInDoubt(self._backend.name) from None
            raise
        finally:
            self._repeats = max(0, self._repeats - 1)
        self._flights.committed(batch, result.verdicts)
        self._host_policy = update.version if update else self._host_policy
        return self._receipt(result, update, has_endings=bool(endings))

    def tick(self, db: Db, *, thorough: bool = False) -> None:
        """Between batches. It takes the write lock only if it has something to write."""
        backend, now = self._backend, time.monotonic()
        with suppress(GovernorError, *backend.faults):  # the next batch will tell the host
            endings = self._leftovers(db, thorough=thorough) if now >= self._next_sweep else []
            if endings or (backend.heartbeat and now >= self._next_heartbeat and not thorough):
                self._store(db, self._empty_batch(), endings)
        self.upkeep(db)

    def upkeep(self, db: Db) -> None:
        """After a receipt has been sent, so that its callers do not wait for this."""
        if (now := time.monotonic()) >= self._next_upkeep:
            self._next_upkeep = now + _UPKEEP_SECONDS
            with suppress(GovernorError, *self._backend.faults):
                self._backend.upkeep(db)

    def withdraw(self, batch: Batch) -> None:
        """Its callers get no grant, though it may have been committed."""
        self._flights.withdraw(batch.admissions)

    def leave(self, db: Db) -> None:
        """Settle whatever the host left in flight."""
        self._flights.abandon()
        with suppress(GovernorError, *self._backend.faults):  # then another governor will
            with db.reading():
                endings = self._flights.strays(db, are_expected=True)
            if endings:
                self._store(db, self._empty_batch(), endings)

    def _empty_batch(self) -> Batch:
        return Batch(now=int(time.monotonic() * 1000 + self._clock_lead))

    def _leftovers(self, db: Db, *, thorough: bool) -> list[Ending]:
        """Attempts that no batch will end."""
        now = time.monotonic()
        self._awaited = {a: at for a, at in self._awaited.items() if at > now - _SWEEP_SECONDS}
        with db.reading():
            found = self._flights.of_the_dead(db, partial(self._backend.is_alive, db))
            if not self._repeats:  # a batch that is still to come may account for some
                found += self._flights.strays(db, are_expected=False)
            if thorough:
                found += set_aside_earlier(db)
        self._next_sweep = now + _SWEEP_SECONDS
        return found

    def _store(
        self, db: Db, batch: Batch, endings: list[Ending]
    ) -> tuple[Result, PolicyUpdate | None]:
        """One item that makes the transaction fail must not stop the others."""
        try:
            return self._transact(db, batch, endings)
        except Exception as error:
            if self._is_outage(error):
                raise
        sound = without_culprits(batch, endings, partial(self._failure_of, db), self._backend.name)
        result, update = self._transact(db, sound.batch, sound.endings, keep_house=False)
        return sound.completing(result), update

    def _is_outage(self, error: Exception) -> bool:
        return isinstance(error, GovernorError) or self._backend.outage(error) is not None

    def _failure_of(self, db: Db, batch: Batch, endings: Sequence[Ending]) -> Exception | None:
        """Try them in a transaction that is rolled back."""
        try:
            with self._backend.committing(db, exclusive=_is_exclusive(batch)):
                transaction.apply(db, batch, endings, self._rules, owner="trial", is_repeat=False)
                raise _RollBack
        except _RollBack:
            return None
        except Exception as error:
            if self._is_outage(error):
                raise
            return error

    def _transact(
        self, db: Db, batch: Batch, endings: Sequence[Ending], *, keep_house: bool = True
    ) -> tuple[Result, PolicyUpdate | None]:
        update, is_repeat = None, bool(self._repeats and batch.number)
        with self._backend.committing(db, exclusive=_is_exclusive(batch)):
            result = transaction.apply(
                db, batch, endings, self._rules, owner=self._owner, is_repeat=is_repeat
            )
            if batch.number and PolicyVersion.of(result.policy) != self._host_policy:
                update = policies.update_since(db, self._host_policy)
            if keep_house:
                self._housekeeper.after(db, len(endings), result.policy, batch.now)
        self._rules = result.policy
        self._next_heartbeat = time.monotonic() + (self._backend.heartbeat or 0) / 2
        if result.lost_decisions:
            self._next_sweep = 0
            log.warning(
                "the ledger had lost the decisions of %d calls, as after a restore or a failover; "
                "they are stored again, with their charges",
                result.lost_decisions,
            )
        return result, update

    def _receipt(
        self, result: Result, update: PolicyUpdate | None, *, has_endings: bool
    ) -> Receipt:
        for verdict in result.verdicts:
            if isinstance(verdict, NoRoom):
                self._awaited[verdict.account] = time.monotonic()
        balances = result.tally.balances
        awaited = self._awaited.keys() & balances.keys() if has_endings and self._awaited else ()
        return Receipt(
            answers=result.answers,
            verdicts=result.verdicts,
            alerts=result.alerts,
            balances={account: balances[account] for account in awaited},
            policy=update,
        )


def _is_exclusive(batch: Batch) -> bool:
    return any(command.is_exclusive for command in batch.commands)
