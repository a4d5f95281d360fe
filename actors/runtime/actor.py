"""The loop that every actor runs."""

from collections.abc import Awaitable, Callable
from typing import Any, ClassVar, Generic, NoReturn

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint_if_cancelled

from ...protocol.errors import CLOSING, Code, GovernorError, Refusal
from ...protocol.logs import log_fault, serving
from ...protocol.messages import Admit, Close, Sender
from .mailbox import M, Mailbox


class Actor(Generic[M]):
    """One life of an actor. Whatever it keeps on `self` must be safe to lose."""

    name: ClassVar[str]
    batch_size: ClassVar[int] = 64  # about a millisecond of the host's loop

    def __init__(self, mailbox: Mailbox[M]) -> None:
        self.mailbox = mailbox
        self.tasks: TaskGroup = anyio.create_task_group()  # open while it runs

    @property
    def failure(self) -> Refusal:
        why = f"the {self.name} actor could not handle this request; see the log"
        return Refusal(Code.GOVERNOR_UNAVAILABLE, why)

    def start(self) -> None:
        """Called once `tasks` is open."""

    def handle(self, message: M) -> None:
        """Passing the message on must be the last step: if this raises, it is delivered again."""
        raise NotImplementedError

    def process(self) -> None:
        """Handle what is in hand."""
        in_hand = self.mailbox.in_hand
        while in_hand:
            self.handle(in_hand[0])
            in_hand.popleft()

    def reject(self, message: M, refusal: Refusal) -> None:
        """Dispose of a message that cannot be handled."""
        message.refuse(refusal)

    def reject_all(self, refusal: Refusal) -> None:
        self.mailbox.take(self.mailbox.queued)
        while self.mailbox.in_hand:
            self.reject(self.mailbox.in_hand.popleft(), refusal)

    async def run(self) -> NoReturn:
        mailbox = self.mailbox
        async with self.tasks:
            self.start()
            while True:
                mailbox.take(self.batch_size)
                if mailbox.in_hand:
                    self.process()
                    mailbox.batches_finished += 1
                await mailbox.wait()
        raise AssertionError("only an outer scope cancels an actor")


class Stage(Actor[M]):
    """An actor on the way to the writer. Its mailbox also takes `Close`."""

    def __init__(self, mailbox: Mailbox[M], following: Sender[Close]) -> None:
        super().__init__(mailbox)
        self._following = following

    def process(self) -> None:
        mailbox, handle = self.mailbox, self.handle
        in_hand = mailbox.in_hand
        while in_hand:
            if mailbox.is_closing or type(in_hand[0]) is Close:
                self.reject(in_hand[0], CLOSING)
            else:
                handle(in_hand[0])
            in_hand.popleft()

    def reject(self, message: M, refusal: Refusal) -> None:
        """A `Close` goes on whatever state this actor is in."""
        if not isinstance(message, Close):
            return message.refuse(refusal)
        self.mailbox.is_closing = True
        for parked in self.mailbox.parked:
            parked.refuse(CLOSING)
        return self._following.send(message)

    def later(
        self, message: Any, work: Callable[[], Awaitable[object]], *, router: Sender[Admit]
    ) -> None:
        """Finish a message in a child task. As in `handle`, passing it on is the last step.

        If `work` fails for an `Admit`, that goes to the router, which records the refusal.
        """

        def refuse(refusal: Refusal) -> None:
            if isinstance(message, Admit):
                router.send(message.refused(refusal))
            else:
                message.refuse(refusal)

        async def finish() -> None:
            serving.set(message.request.id if isinstance(message, Admit) else None)
            try:
                await work()
            except GovernorError as error:
                refuse(Refusal.of(error))
            except (Exception, anyio.get_cancelled_exc_class()) as error:
                # The host's code can raise a cancellation that was not meant for this task.
                await checkpoint_if_cancelled()
                log_fault(f"a task of the {self.name} actor failed", error)
                refuse(self.failure)
            self.mailbox.unpark(message)

        self.mailbox.park(message)
        self.tasks.start_soon(finish)
