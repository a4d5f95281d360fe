"""The loop that every actor runs."""

from collections.abc import Awaitable, Callable
from typing import ClassVar, Generic, NoReturn

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint_if_cancelled
from attrs import evolve

from ...protocol.errors import Code, GovernorError, Refusal
from ...protocol.messages import Admit, Classified
from ...protocol.values import UNKNOWN
from ..system import System
from .faults import log_fault, serving
from .mailbox import M, Mailbox

CLOSING = Refusal(Code.GOVERNOR_UNAVAILABLE, "the governor is closing or closed")


class Actor(Generic[M]):
    """One life of an actor. Whatever it keeps on `self` must be safe to lose."""

    name: ClassVar[str]
    batch_size: ClassVar[int] = 256  # a few milliseconds of the host's loop

    tasks: TaskGroup

    def __init__(self, system: System) -> None:
        self.system = system
        self.mailbox: Mailbox[M] = getattr(system, self.name)

    @property
    def failure(self) -> Refusal:
        why = f"the {self.name} actor could not handle this request; see the log"
        return Refusal(Code.GOVERNOR_UNAVAILABLE, why)

    def handle(self, message: M) -> None:
        """Passing the message on must be the last step: if this raises, it is delivered again."""
        raise NotImplementedError

    def reject(self, message: M, refusal: Refusal) -> None:
        message.refuse(refusal)

    def reject_all(self, refusal: Refusal) -> None:
        self.mailbox.take(self.mailbox.queued)
        while self.mailbox.in_hand:
            self.reject(self.mailbox.in_hand.popleft(), refusal)

    def later(self, message: M, work: Callable[[], Awaitable[object]]) -> None:
        """Finish a message in a child task. As in `handle`, passing it on is the last step."""

        async def finish() -> None:
            serving.set(getattr(getattr(message, "admit", message), "request_id", None))
            try:
                await work()
            except GovernorError as error:
                self.turn_down(message, Refusal.of(error))
            except (Exception, anyio.get_cancelled_exc_class()) as error:
                # The host's code can raise a cancellation that was not meant for this task.
                await checkpoint_if_cancelled()
                log_fault(f"a task of the {self.name} actor failed", error)
                self.turn_down(message, self.failure)
            self.mailbox.unpark(message)

        self.mailbox.park(message)
        self.tasks.start_soon(finish)

    def turn_down(self, message: M, refusal: Refusal) -> None:
        """Refuse on the record: a request goes on to the router, which writes its decision."""
        if isinstance(message, Admit):
            # The step after this one inherits from its decision.
            turn = message.previous if message.prompt.tool_result else None
            kind = message.classification or (turn.classification if turn else UNKNOWN)
            self.system.router.send(Classified(message, kind, refusal))
        elif isinstance(message, Classified):
            self.system.router.send(evolve(message, refusal=refusal))
        else:
            message.refuse(refusal)

    def start(self) -> None:
        """Called once `tasks` is open."""

    async def process(self, *, suspect: bool) -> None:
        """Handle what is in hand. `suspect`: one of these messages crashed an earlier life."""
        if self.system.closing:
            return self.reject_all(CLOSING)
        in_hand, handle = self.mailbox.in_hand, self.handle
        while in_hand:
            handle(in_hand[0])
            in_hand.popleft()
        return None

    async def run(self, *, suspect: bool) -> NoReturn:
        mailbox = self.mailbox
        async with anyio.create_task_group() as self.tasks:
            self.start()
            while True:
                suspect = suspect and bool(mailbox.in_hand)
                if not suspect:
                    mailbox.take(self.batch_size)
                if mailbox.in_hand:
                    await self.process(suspect=suspect)
                    mailbox.batches_finished += 1
                await mailbox.wait()
        raise AssertionError("only an outer scope cancels an actor")
