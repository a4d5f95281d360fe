"""The breaker actor: each route's availability, within this process.

Its whole state is the snapshot that it publishes, so a restart forgets nothing.
"""

from collections.abc import Mapping

from ...protocol.circuits import Circuit, Circuits, Passage
from ...protocol.config.policy import Policy
from ...protocol.config.routes import split_route
from ...protocol.events import BreakerEvent
from ...protocol.messages import Admit, Close, Outcome, Reservation, Sender
from ...protocol.records import Cause
from ...protocol.snapshot import Snapshot
from ..runtime.actor import Stage
from ..runtime.clock import Clock
from ..runtime.events import Publisher
from ..runtime.mailbox import Mailbox
from . import circuit
from .circuit import HEALTHY

ToBreaker = Reservation | Outcome | Close


class Breaker(Stage[ToBreaker]):
    name = "breaker"
    batch_size = 1024

    def __init__(
        self,
        mailbox: Mailbox[ToBreaker],
        *,
        identity: Sender[Admit],
        writer: Sender[Reservation | Close],
        policy: Snapshot[Policy],
        circuits: Snapshot[Circuits],
        events: Publisher,
        clock: Clock,
    ) -> None:
        super().__init__(mailbox, writer)
        self._identity, self._writer, self._events = identity, writer, events
        self._policy, self._circuits, self._clock = policy, circuits, clock

    def handle(self, message: ToBreaker) -> None:
        troubled = self._circuits.current.troubled
        if isinstance(message, Outcome):
            if troubled or message.failure:
                self._learn(message)
        elif troubled and isinstance(message, Reservation):
            self._guard(message)
        else:
            self._writer.send(message)

    def _guard(self, reservation: Reservation) -> None:
        """The router chose from an older snapshot. Only here is a probe given out."""
        circuits, proposal = self._circuits.current, reservation.proposal
        if proposal.request.retry and proposal.request.retry.insists:
            return self._writer.send(reservation)
        route, now = proposal.decision.route_id or "", self._clock.steady()
        passage = circuits.passage(route, now)
        if passage > (Passage.LAST_RESORT if proposal.last_resort else Passage.PROBE):
            return self._identity.send(reservation.again())
        if passage is not Passage.FREE:
            attempt, guards = proposal.decision.id, circuits.guarding(route)
            self._publish({key: circuit.probing(c, attempt, now) for key, c in guards.items()})
        return self._writer.send(reservation)

    def _learn(self, outcome: Outcome) -> None:
        failure = outcome.failure
        route, attempt = outcome.decision.route_id or "", outcome.decision.id
        guards, now = self._circuits.current.guarding(route), self._clock.steady()
        changes = {
            key: circuit.succeeded(c, attempt, now)
            if outcome.succeeded
            else circuit.released(c, attempt)
            for key, c in guards.items()
        }
        if failure and failure.is_providers and not failure.own_deadline:
            key = split_route(route)[0] if failure.cause is Cause.OUT_OF_FUNDS else route
            rules = self._policy.current.rules.breaker
            changes[key] = circuit.failed(guards.get(key, HEALTHY), attempt, failure, now, rules)
        if changes != guards:
            self._publish(changes)

    def _publish(self, changes: Mapping[str, Circuit]) -> None:
        troubled = self._circuits.current.troubled
        for key, changed in changes.items():
            was_open = troubled.get(key, HEALTHY).open_until is not None
            if was_open != (changed.open_until is not None):
                self._events.publish(BreakerEvent(key, not was_open))
        merged = {**troubled, **changes}
        self._circuits.current = Circuits({k: c for k, c in merged.items() if c is not HEALTHY})
