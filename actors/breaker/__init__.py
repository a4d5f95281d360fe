"""The breaker actor: each route's availability, within this process.

Its whole state is the snapshot that it publishes, so a restart forgets nothing.
"""

from collections.abc import Mapping

from ...protocol.circuits import Circuit, Circuits, Passage
from ...protocol.config.routes import split_route
from ...protocol.events import BreakerEvent
from ...protocol.messages import Outcome, Reservation, ToBreaker
from ..runtime.actor import Actor
from ..runtime.events import publish
from . import circuit
from .circuit import HEALTHY


class Breaker(Actor[ToBreaker]):
    name = "breaker"

    def handle(self, message: ToBreaker) -> None:
        troubled = self.system.circuits.troubled
        if isinstance(message, Outcome):
            if troubled or message.failure:
                self._learn(message)
        elif troubled:
            self._guard(message)
        else:
            self.system.writer.send(message)

    def _guard(self, reservation: Reservation) -> None:
        """The router chose from an older snapshot. Only here is a probe given out."""
        system, proposal = self.system, reservation.proposal
        route, now = proposal.decision.route_id or "", system.clock.steady()
        passage = system.circuits.passage(route, now)
        if passage > (Passage.LAST_RESORT if proposal.last_resort else Passage.PROBE):
            return system.identity.send(proposal.again())
        if passage is not Passage.FREE:
            attempt, guards = proposal.decision.id, system.circuits.guarding(route)
            self._publish({key: circuit.probing(c, attempt, now) for key, c in guards.items()})
        return system.writer.send(reservation)

    def _learn(self, outcome: Outcome) -> None:
        system, failure = self.system, outcome.failure
        route, attempt = outcome.decision.route_id or "", outcome.decision.id
        guards, now = system.circuits.guarding(route), system.clock.steady()
        changes = {
            key: circuit.succeeded(c, attempt, now)
            if outcome.succeeded
            else circuit.released(c, attempt)
            for key, c in guards.items()
        }
        if failure and failure.retryable and not failure.own_deadline:
            key = split_route(route)[0] if failure.out_of_funds else route
            rules = system.ledger.policy.rules.breaker
            changes[key] = circuit.failed(guards.get(key, HEALTHY), attempt, failure, now, rules)
        if changes != guards:
            self._publish(changes)

    def _publish(self, changes: Mapping[str, Circuit]) -> None:
        for key, circuit_now in changes.items():
            was = self.system.circuits.troubled.get(key, HEALTHY).open_until is not None
            if was != (circuit_now.open_until is not None):
                publish(self.system.subscribers, BreakerEvent(key, not was))
        merged = {**self.system.circuits.troubled, **changes}
        self.system.circuits = Circuits({key: c for key, c in merged.items() if c is not HEALTHY})
