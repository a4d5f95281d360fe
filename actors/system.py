"""Connects the actors to each other, and is the way in for callers. No actor sees it."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup

from ..protocol.circuits import Circuits
from ..protocol.commands import Command, Flush
from ..protocol.config.catalogue import Catalogue
from ..protocol.config.settings import Settings
from ..protocol.errors import CLOSING, INHERITED, Code, GovernorError, Refusal
from ..protocol.host import Extensions, Harness
from ..protocol.logs import log
from ..protocol.messages import ClassifierCall, Classify, Close, Commit, Sender
from ..protocol.snapshot import Snapshot
from ..protocol.values import Classification, Prompt
from ..storage import launch
from ..storage.client import Ledger
from .breaker import Breaker, ToBreaker
from .classifier import Classifier, ToClassifier
from .classifier.llm import LlmStage
from .classifier.model import load_model
from .identity import Identity, ToIdentity
from .identity.providers import identifier_for
from .quota import Quota, ToQuota
from .router import Router, ToRouter
from .router.tables import Tables
from .runtime.callbacks import Callbacks
from .runtime.clock import Clock
from .runtime.events import Publisher
from .runtime.mailbox import Mailbox
from .runtime.replies import Future, Replies
from .supervisor import Supervisor
from .writer import ToWriter, Writer
from .writer.backlog import Backlog

T = TypeVar("T")

_FLUSH_TRIES = 3


class System:
    def __init__(
        self,
        *,
        settings: Settings,
        ledger: Ledger,
        clock: Clock,
        harness: Harness,
        extensions: Extensions,
        background: TaskGroup,
    ) -> None:
        """`background` is for work that must outlive the actor that started it."""
        self.settings, self.ledger, self.clock, self.harness = settings, ledger, clock, harness
        self.background = background
        self.callbacks = Callbacks(settings.runtime.callback_timeout_ms)
        self.replies, self.events, self.backlog = Replies(), Publisher(), Backlog()
        self.catalogue, self.circuits = Snapshot(Catalogue()), Snapshot(Circuits())
        self.editing_policy = anyio.Lock()
        self.is_closing = False
        self._forks = launch.forks
        self._closing_steps: dict[str, Future[None]] = {}
        identify = identifier_for(settings, extensions.identity, clock)
        model = load_model(settings.classifier.model_path)

        # A request has one message under way, and leaves at most one notice behind in a mailbox.
        capacity = 4 * settings.runtime.max_in_flight + 1024
        identity, classifier = Mailbox[ToIdentity](capacity), Mailbox[ToClassifier](capacity)
        router, quota = Mailbox[ToRouter](capacity), Mailbox[ToQuota](capacity)
        breaker, writer = Mailbox[ToBreaker](capacity), Mailbox[ToWriter](capacity)
        self.classifier_calls = Mailbox[ClassifierCall](capacity)
        """The attempt loop reads this one."""
        self._mailboxes: list[Mailbox[Any]] = [identity, classifier, router, quota, breaker, writer]
        self.identity: Sender[ToIdentity] = identity
        self.router: Sender[ToRouter] = router
        self.breaker: Sender[ToBreaker] = breaker
        self.writer: Sender[ToWriter] = writer
        self._classifier: Sender[ToClassifier] = classifier

        policy = ledger.policy
        self.tables = Tables(
            policy=policy, catalogue=self.catalogue, circuits=self.circuits, clock=clock
        )
        llm = LlmStage(
            calls=self.classifier_calls,
            writer=writer,
            read=ledger.read,
            policy=policy,
            clock=clock,
            background=background,
        )
        actors: dict[str, Any] = {
            "identity": partial(
                Identity,
                identity,
                classifier=classifier,
                router=router,
                writer=writer,
                identify=identify,
                settings=settings.identity,
                clock=clock,
            ),
            "classifier": partial(
                Classifier,
                classifier,
                router=router,
                policy=policy,
                model=model.classify,
                llm=llm,
                extension=extensions.classifier,
                callbacks=self.callbacks,
            ),
            "router": partial(
                Router,
                router,
                quota=quota,
                writer=writer,
                tables=self.tables,
                extensions=extensions,
                callbacks=self.callbacks,
            ),
            "quota": partial(
                Quota,
                quota,
                identity=identity,
                router=router,
                breaker=breaker,
                policy=policy,
                clock=clock,
                # One budget's queue must leave room for the other callers.
                max_waiters=max(1, settings.runtime.max_in_flight // 4),
            ),
            "breaker": partial(
                Breaker,
                breaker,
                identity=identity,
                writer=writer,
                policy=policy,
                circuits=self.circuits,
                events=self.events,
                clock=clock,
            ),
            "writer": partial(
                Writer,
                writer,
                identity=identity,
                quota=quota,
                breaker=breaker,
                commit=ledger.commit,
                backlog=self.backlog,
                events=self.events,
                has_log=harness.append_decision is not None,
            ),
        }
        self.supervisor = Supervisor(actors, ledger.serve)

    @property
    def is_inherited(self) -> bool:
        """This process is a fork of the one that runs the actors."""
        return launch.forks != self._forks

    def check_open(self, request_id: str | None = None) -> None:
        if self.is_closing:
            raise CLOSING.error(request_id)
        if self.is_inherited:
            raise INHERITED.error(request_id)

    def expect(self, request_id: str | None = None) -> Future[T]:
        """A place for one more question. This is the bound on every mailbox."""
        self.check_open(request_id)
        if self.supervisor.down:
            raise next(iter(self.supervisor.down.values())).error(request_id)
        most = self.settings.runtime.max_in_flight
        if self.replies.owed + len(self.ledger.in_flight) >= most:
            why = f"{most} requests are in flight; wait, or raise runtime.max_in_flight"
            raise Refusal(Code.GOVERNOR_UNAVAILABLE, why, 1.0).error(request_id)
        return Future(self.replies, counted=True)

    def post(self, command: Command[T], *, has_place: bool = False) -> Future[T]:
        """`has_place`: it is for a request that is in flight, and so has been counted."""
        self.check_open()
        reply: Future[T] = Future(self.replies) if has_place else self.expect()
        self.writer.send(Commit(reply, command))
        return reply

    async def commit(self, command: Command[T]) -> T:
        return await self.post(command).get()

    @property
    def reader(self) -> Ledger:
        """The ledger, for a caller's read."""
        self.check_open()
        return self.ledger

    async def classify(self, prompt: Prompt) -> Classification:
        reply: Future[Classification] = self.expect()
        self._classifier.send(Classify(reply, prompt))
        return await reply.get()

    async def stop_admitting(self) -> None:
        """Once this returns, every request has been granted or refused."""
        self.is_closing = True
        await self._closing_step("admissions", lambda reply: self.identity.send(Close(reply)))

    async def store_everything(self, *, has_new_charges: bool) -> None:
        """Wait for the charges that have been sent. Raises if some cannot be stored."""
        if has_new_charges:  # an earlier `Close` went ahead of them
            self._closing_steps.pop("charges", None)
        await self._closing_step("charges", lambda reply: self.writer.send(Close(reply)))
        backlog = self.backlog
        for number in range(_FLUSH_TRIES):
            if backlog.unstored:
                await self._closing_step(
                    f"flush {number}", lambda reply: self.writer.send(Commit(reply, Flush()))
                )
        if backlog.unstored:
            cause = backlog.fault.message if backlog.fault else "the writer failed"
            why = f"{cause}; {len(backlog.unstored)} finished calls were not recorded"
            log.error("%s", why)
            raise GovernorError(Code.GOVERNOR_STORAGE_UNAVAILABLE, why)

    async def _closing_step(self, name: str, send: Callable[[Future[None]], None]) -> None:
        """Send its message only once, so that a close that is cancelled again and again ends."""
        if (reply := self._closing_steps.get(name)) is None:
            reply = self._closing_steps[name] = Future(self.replies)
            send(reply)
        if not reply.done:
            await reply.wait()

    def close(self) -> None:
        """Call this last, when the actors have stopped and the ledger is closed."""
        self.is_closing = True
        for mailbox in (*self._mailboxes, self.classifier_calls):
            mailbox.close()
        self.backlog.refuse_waiting(CLOSING)
        self.events.close()
