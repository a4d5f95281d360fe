"""Runs the six actors and the ledger worker, and restarts each alone when it dies."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskGroup
from attrs import define

from ..protocol.errors import Code, Refusal
from ..protocol.logs import log_fault
from .runtime.actor import Actor
from .runtime.event_loop import host_task, uninterruptible

_CRASHES_FOR_A_MESSAGE = 2
_FRUITLESS_LIVES = 10
_MAX_BACKOFF_SECONDS = 1.0


@define
class _Child:
    """What the supervisor knows of one actor, over all of its lives."""

    name: str
    make: Callable[[], Actor[Any]]
    life: anyio.CancelScope | None = None
    restarts: int = 0
    fruitless: int = 0  # lives in a row that had work and finished none
    suspect: object = None  # the message that it last crashed on
    crashes: int = 0  # in a row, on that message


class Supervisor:
    """`governor.supervisor`, for tests of what a host does when a part of the governor fails."""

    def __init__(
        self,
        actors: Mapping[str, Callable[[], Actor[Any]]],
        serve_ledger: Callable[[], Awaitable[object]],
    ) -> None:
        self._children = {name: _Child(name, make) for name, make in actors.items()}
        self._serve_ledger = serve_ledger
        self._host = host_task()
        self._scopes: list[anyio.CancelScope] = []
        self.down: dict[str, Refusal] = {}
        """The actors that keep dying. While there is one, the governor refuses requests."""
        self.is_stopped = False
        """The actors have ended for good."""

    def kill(self, name: str) -> None:
        """End one actor abruptly, wherever it is. It is restarted."""
        if name not in self._children:
            raise ValueError(f"no actor is named {name!r}; use one of {', '.join(self._children)}")
        if (life := self._children[name].life) is not None:
            life.cancel()

    @property
    def restarts(self) -> dict[str, int]:
        """How often each actor has been restarted."""
        return {name: child.restarts for name, child in self._children.items()}

    def start(self, tasks: TaskGroup) -> None:
        """The governor calls this as it opens."""
        uninterruptible(Supervisor._keep)
        lives = {"ledger": self._serve_ledger}
        lives |= {name: partial(self._one_life, child) for name, child in self._children.items()}
        for name, live in lives.items():
            # Shielded: a host that is being cancelled still needs its attempts settled.
            self._scopes.append(scope := anyio.CancelScope(shield=True))
            tasks.start_soon(self._keep, live, scope, name=f"llm-governor {name}")

    def stop(self) -> None:
        """The governor calls this as it closes."""
        self.is_stopped = True
        for scope in self._scopes:
            scope.cancel()

    async def _keep(self, live: Callable[[], Awaitable[object]], scope: anyio.CancelScope) -> None:
        with scope:
            while True:
                try:
                    await live()
                except asyncio.CancelledError:
                    if scope.cancel_called or self._host is None:
                        raise
                    # A shutdown that cancels every task needs these until the host's is done.
                    self._host.add_done_callback(lambda _: self.stop())
                except Exception as error:
                    log_fault("a task of the supervisor failed", error)
                    await anyio.sleep(_MAX_BACKOFF_SECONDS / 10)

    async def _one_life(self, child: _Child) -> None:
        actor = child.make()
        mailbox = actor.mailbox
        mailbox.redeliver()
        finished, crashed = mailbox.batches_finished, False
        with anyio.CancelScope() as child.life:
            try:
                await actor.run()
            except Exception as error:
                log_fault(f"the {child.name} actor crashed", error)
                crashed = True
        child.restarts += 1

        if mailbox.batches_finished != finished:
            child.fruitless = 0
        elif crashed or mailbox.in_hand or mailbox.queued:
            child.fruitless += 1
        head = mailbox.in_hand[0] if crashed and mailbox.in_hand else None
        child.crashes = child.crashes + 1 if head is child.suspect else 1
        child.suspect = head
        if head is not None and child.crashes >= _CRASHES_FOR_A_MESSAGE:
            actor.reject(mailbox.in_hand.popleft(), actor.failure)
        await self._back_off(child, actor)

    async def _back_off(self, child: _Child, dead: Actor[Any]) -> None:
        if child.fruitless < 3:
            return
        delay = min(_MAX_BACKOFF_SECONDS, 0.001 * 2 ** min(child.fruitless - 3, 20))
        if child.fruitless >= _FRUITLESS_LIVES:
            why = f"the {child.name} actor keeps failing; see the log"
            self.down[child.name] = Refusal(Code.GOVERNOR_UNAVAILABLE, why, delay)
            dead.mailbox.redeliver()
            dead.reject_all(self.down[child.name])
        try:
            await anyio.sleep(delay)
        finally:
            self.down.pop(child.name, None)
