"""Starts the six actors, and restarts each alone when it dies."""

import asyncio
from typing import Any

import anyio
from anyio.abc import TaskGroup
from attrs import Factory, define

from ..protocol.errors import Code, Refusal
from .breaker import Breaker
from .classifier import Classifier
from .identity import Identity
from .quota import Quota
from .router import Router
from .runtime.actor import Actor
from .runtime.backend import host_task, uninterruptible
from .runtime.faults import log_fault
from .system import System
from .writer import Writer

ACTORS: tuple[type[Actor[Any]], ...] = (Identity, Classifier, Router, Quota, Breaker, Writer)

_CRASHES_FOR_A_MESSAGE = 2
_FRUITLESS_LIVES = 10
_MAX_BACKOFF_SECONDS = 1.0


@define
class _Post:
    """An actor's place, which each of its lives fills in turn."""

    actor: type[Actor[Any]]
    tenure: anyio.CancelScope = Factory(lambda: anyio.CancelScope(shield=True))
    life: anyio.CancelScope | None = None
    restarts: int = 0
    fruitless: int = 0  # lives in a row that had work and finished none
    crashes: int = 0  # in a row, on one message
    suspect: object = None


class Supervisor:
    def __init__(self, system: System) -> None:
        self._system = system
        self._host = host_task()
        self._posts = {actor.name: _Post(actor) for actor in ACTORS}
        self.down: dict[str, Refusal] = {}
        """The actors that keep dying. While there is one, the governor refuses requests."""

    def kill(self, name: str) -> None:
        """End one actor abruptly, wherever it is. It is restarted."""
        if name not in self._posts:
            raise ValueError(f"no actor is named {name!r}; use one of {', '.join(self._posts)}")
        if (life := self._posts[name].life) is not None:
            life.cancel()

    @property
    def restarts(self) -> dict[str, int]:
        return {name: post.restarts for name, post in self._posts.items()}

    def start(self, tasks: TaskGroup) -> None:
        uninterruptible(Supervisor._keep)
        for name, post in self._posts.items():
            tasks.start_soon(self._keep, post, name=f"llm-governor {name}")

    def stop(self) -> None:
        for post in self._posts.values():
            post.tenure.cancel()

    async def _keep(self, post: _Post) -> None:
        # Shielded: a host that is being cancelled still needs its attempts settled.
        with post.tenure:
            while True:
                try:
                    await self._live(post)
                    post.restarts += 1
                    await self._back_off(post)
                except asyncio.CancelledError:
                    if post.tenure.cancel_called or self._host is None:
                        raise
                    # A shutdown that cancels every task needs the actors until the host's is done.
                    self._host.add_done_callback(lambda _: self.stop())
                    self.down.pop(post.actor.name, None)
                    post.actor(self._system).mailbox.redeliver()

    async def _live(self, post: _Post) -> None:
        actor = post.actor(self._system)
        mailbox = actor.mailbox
        finished = mailbox.batches_finished
        crashed = False
        with anyio.CancelScope() as post.life:
            try:
                await actor.run(suspect=post.suspect is not None)
            except Exception as error:
                log_fault(f"the {actor.name} actor crashed", error)
                crashed = True

        if mailbox.batches_finished != finished:
            post.fruitless = 0
        elif crashed or mailbox.in_hand or mailbox.queued:
            post.fruitless += 1
        head = mailbox.in_hand[0] if crashed and mailbox.in_hand else None
        post.crashes = post.crashes + 1 if head is post.suspect else 1
        post.suspect = head
        if head is not None and post.crashes >= _CRASHES_FOR_A_MESSAGE:
            actor.reject(mailbox.in_hand.popleft(), actor.failure)
        mailbox.redeliver()

    async def _back_off(self, post: _Post) -> None:
        if post.fruitless < 3:
            return None
        name = post.actor.name
        delay = min(_MAX_BACKOFF_SECONDS, 0.001 * 2 ** min(post.fruitless - 3, 20))
        if post.fruitless < _FRUITLESS_LIVES:
            return await anyio.sleep(delay)
        refusal = self.down[name] = Refusal(
            Code.GOVERNOR_UNAVAILABLE, f"the {name} actor keeps failing; see the log", delay
        )
        post.actor(self._system).reject_all(refusal)
        await anyio.sleep(delay)
        del self.down[name]
        return None
