"""The ledger as the host sees it: questions to a worker, which is replaced if it dies."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, Concatenate, NoReturn, ParamSpec, TypeVar

import anyio
from attrs import define

from ..protocol.config.policy import Policy
from ..protocol.config.settings import StorageSettings
from ..protocol.errors import CLOSING, Refusal
from ..protocol.logs import log, log_fault
from ..protocol.records import AttemptKey
from ..protocol.snapshot import Snapshot
from . import frames, serial
from .backends.backend import CommitInDoubt
from .backends.location import Location
from .backends.sql import Db
from .frames import Admission, Batch, InDoubt, Log, Open, Opened, Read, Receipt
from .launch import CannotStart, HostLock
from .link import Link
from .tables import policies
from .tables.policies import PolicyUpdate, PolicyVersion

P = ParamSpec("P")
T = TypeVar("T")

_WORKERS_FOR_A_QUESTION = 8
_MAX_BACKOFF_SECONDS = 1.0
_MOST_WITHDRAWN = 10_000


@define
class _Question:
    frame: bytes
    answer: Callable[[Any], None]  # takes the answer, or a Refusal
    batch: Batch | None = None
    was_sent: bool = False
    workers: int = 0  # that have died while it waited

    def send(self, link: Link) -> None:
        self.was_sent = True
        (link.reads if self.batch is None else link.batches).send(self.frame)


class Ledger:
    """Every fault of the database or of the worker comes out as a coded error."""

    def __init__(
        self, location: Location, settings: StorageSettings, now: Callable[[], int], *, create: bool
    ) -> None:
        self.location = location
        self.policy = Snapshot(Policy())
        """As the last commit saw it."""
        self.in_flight: dict[AttemptKey, Admission] = {}
        """The attempts that have been granted, and whose charges are not stored yet."""
        self.restarts = 0
        self._settings, self._now, self._create = settings, now, create
        self._owner = secrets.token_hex(8)
        self._numbers = count(1)
        self._questions: dict[int, _Question] = {}  # unanswered, oldest first
        self._withdrawn: list[AttemptKey] = []
        self._link: Link | None = None
        self._opening = 0  # the number of the `Open` that the worker has yet to answer
        self._first_open = _Answer()
        self._failed_starts = 0
        self._wanted = anyio.Event()
        self._host_lock: HostLock | None = None
        self._is_closed = False

    def _start(self) -> None:
        try:
            self._link = link = Link(on_thread=self._settings.worker == "thread")
        except (CannotStart, OSError) as error:
            return self._fail_all(self._cannot_start(str(error)))
        self._opening = next(self._numbers)
        opening = Open(
            location=self.location,
            settings=self._settings,
            create=self._create,
            owner=self._owner,
            now=self._now(),
            policy=PolicyVersion.of(self.policy.current),
            in_flight=list(self.in_flight.values()),
            withdrawn=self._withdrawn,
            repeats=sum(q.was_sent for q in self._questions.values() if q.batch),
        )
        return link.reads.send(frames.encode(self._opening, opening))

    async def opened(self) -> Opened:
        """Wait until the first worker has opened the database. `serve` must be running."""
        found: Opened = await self._first_open.get()
        return found

    def commit(self, batch: Batch, on_receipt: Callable[[Receipt | Refusal], None]) -> None:
        """It takes effect once, however many workers it takes. Receipts come in order."""
        batch.now, batch.number = self._now(), next(self._numbers)
        unanswered = (number for number, question in self._questions.items() if question.batch)
        batch.oldest_unanswered = next(unanswered, batch.number)
        answer = partial(self._take_receipt, batch, on_receipt)
        self._ask(batch.number, _Question(frames.encode(batch.number, batch), answer, batch))

    async def read(
        self, query: Callable[Concatenate[Db, P], T], /, *arguments: P.args, **options: P.kwargs
    ) -> T:
        """Run a function that is declared with `@query` or `@brief_query`, in the worker."""
        number, answer = next(self._numbers), _Answer()
        frame = frames.encode(number, Read(serial.name_of(query), list(arguments), options))
        self._ask(number, _Question(frame, answer.set))
        try:
            found: T = await answer.get()
        finally:
            self._questions.pop(number, None)
        return found

    async def newest_policy(self) -> Policy:
        """Another process may have changed it since this one's last commit."""
        known = self.policy.current
        update = await self.read(policies.update_since, PolicyVersion.of(known))
        return known if update is None else update.applied_to(known)

    async def serve(self) -> NoReturn:
        """Pass on the worker's answers, and replace it when it dies. It can be called again."""
        while True:
            if self._link is None:
                await self._wait_to_restart()
                self._start()
            if (link := self._link) is not None:
                await link.run(self._on_frame)
                self._on_death(start_failure=await link.close())

    async def close(self) -> None:
        """Call this once `serve` has ended. If it is cancelled, call it again."""
        self._is_closed = True
        self._fail_all(CLOSING)
        if (link := self._link) is not None:
            if self._opening and link.worker.is_process and not self._first_open.is_refused:
                link.worker.kill()  # it may be waiting for a server that will not answer
            await link.leave()
            await link.close()
            self._link = None
        if self._host_lock is not None:
            self._host_lock.close()
            self._host_lock = None

    def _ask(self, number: int, question: _Question) -> None:
        if self._is_closed:
            return question.answer(CLOSING)
        self._questions[number] = question
        if self._link is None or self._opening:
            return self._wanted.set()
        return question.send(self._link)

    def _on_frame(self, body: bytearray) -> None:
        number = frames.number_of(body)
        try:
            message = frames.message_of(body)
        except Exception as error:
            log_fault("an answer of the ledger worker could not be read", error)
            message = self._refusal("has a worker of another release; restart the program")
        if isinstance(message, Log):
            log.log(message.level, "%s", message.message, extra={"request_id": message.request_id})
        elif question := self._questions.pop(number, None):
            question.answer(message)
        elif self._opening and number == self._opening:
            self._on_opened(message)
        elif self._host_lock is not None:
            self._host_lock.take()

    def _on_opened(self, opened: Opened | Refusal) -> None:
        assert self._link is not None
        if isinstance(opened, Refusal):
            self._link.ask_to_leave()
            return self._fail_all(opened)
        self._opening = self._failed_starts = 0
        self._create = False  # a ledger that goes missing is never replaced by an empty one
        self._install(opened.policy)
        if opened.host_lock and self._host_lock is None and self._link.worker.is_process:
            with suppress(OSError):  # the worker's own lock still shows that it is alive
                self._host_lock = HostLock(opened.host_lock)
        for question in self._questions.values():
            question.send(self._link)
        return self._first_open.set(opened)

    def _take_receipt(
        self, batch: Batch, on_receipt: Callable[[Receipt | Refusal], None], got: Receipt | Refusal
    ) -> None:
        if isinstance(got, Receipt):
            self._install(got.policy)
            for charge in batch.charges:
                self.in_flight.pop(charge.key, None)
            for admission, verdict in zip(batch.admissions, got.verdicts, strict=True):
                if verdict is None and admission.hold is not None:
                    self.in_flight[admission.key] = admission
        elif isinstance(got, InDoubt):
            # For the next worker, should this one die before it has released their holds.
            self._withdrawn = [
                *self._withdrawn[-_MOST_WITHDRAWN:],
                *(a.key for a in batch.admissions),
            ]
        on_receipt(got)

    def _install(self, update: PolicyUpdate | None) -> None:
        if update is not None:
            known = self.policy.current
            if update.is_whole and known.revision:
                log.warning(
                    "the ledger's policy is at a revision %d that does not follow from revision "
                    "%d, as after a restore or a failover; the ledger's is now in force",
                    *(update.version.revision, known.revision),
                )
            self.policy.current = update.applied_to(known)

    def _on_death(self, *, start_failure: str | None) -> None:
        self._link = None
        if start_failure is not None:
            return self._fail_all(self._cannot_start(start_failure))
        if self._opening:
            self._failed_starts += 1
        else:
            self.restarts += 1
            log.warning("the ledger worker died or stopped; starting another")
        gave_up = self._refusal("has a worker that keeps dying; see the system's log")
        for number, question in list(self._questions.items()):
            question.workers += 1
            if question.workers >= _WORKERS_FOR_A_QUESTION:
                self._fail(number, gave_up)
        if self._failed_starts >= _WORKERS_FOR_A_QUESTION:
            self._first_open.set(gave_up)
        return None

    async def _wait_to_restart(self) -> None:
        if self._first_open.is_refused:
            await anyio.sleep_forever()  # the governor is about to close
        if self._failed_starts > 1:
            await anyio.sleep(min(_MAX_BACKOFF_SECONDS, 0.02 * 2 ** min(self._failed_starts, 10)))
        if self._failed_starts >= _WORKERS_FOR_A_QUESTION and not self._questions:
            self._wanted = anyio.Event()
            await self._wanted.wait()

    def _fail(self, number: int, refusal: Refusal) -> None:
        question = self._questions.pop(number)
        in_doubt = question.was_sent and question.batch is not None
        question.answer(InDoubt.of(CommitInDoubt(self.location.name)) if in_doubt else refusal)

    def _fail_all(self, refusal: Refusal) -> None:
        self._failed_starts += self._link is None
        self._first_open.set(refusal)
        for number in list(self._questions):
            self._fail(number, refusal)

    def _refusal(self, cause: str) -> Refusal:
        return Refusal.of(self.location.unavailable(cause))

    def _cannot_start(self, why: str) -> Refusal:
        return self._refusal(f"needs a worker process, which cannot start: {why}")


class _Answer:
    """Only the first one counts."""

    def __init__(self) -> None:
        self._is_set = anyio.Event()
        self._value: Any = None

    @property
    def is_refused(self) -> bool:
        return isinstance(self._value, Refusal) and self._value is not CLOSING

    def set(self, value: object) -> None:
        if not self._is_set.is_set():
            self._value = value
            self._is_set.set()

    async def get(self) -> Any:
        await self._is_set.wait()
        if isinstance(self._value, Refusal):
            raise self._value.error()
        return self._value
