"""The breaker's state machine. Pure: a circuit and an event give the next circuit."""

from attrs import evolve

from ...protocol.circuits import PROBE_SECONDS, Circuit
from ...protocol.config.policy import Breaker
from ...protocol.records import Cause, Failure

HEALTHY = Circuit()


def probing(circuit: Circuit, attempt: str, now: float) -> Circuit:
    if circuit.open_until is None:
        return circuit
    return evolve(circuit, probe=attempt, probe_until=now + PROBE_SECONDS)


def released(circuit: Circuit, attempt: str) -> Circuit:
    return evolve(circuit, probe=None) if circuit.probe == attempt else circuit


def succeeded(circuit: Circuit, attempt: str, now: float) -> Circuit:
    """Only the probe closes an open circuit. Any other success began before the trouble."""
    if circuit.open_until is None or (circuit.probe == attempt and now >= circuit.barred_until):
        return HEALTHY
    return released(circuit, attempt)


def failed(circuit: Circuit, attempt: str, failure: Failure, now: float, rules: Breaker) -> Circuit:
    was_probe = circuit.probe == attempt
    circuit = evolve(released(circuit, attempt), failures=circuit.failures + 1)
    wait = failure.retry_after
    if wait is not None and wait > 0:
        until = now + min(wait, rules.max_retry_after_ms / 1000)
        return evolve(_rest(circuit, until), barred_until=max(circuit.barred_until, until))
    if failure.cause is Cause.OUT_OF_FUNDS:
        return _rest(circuit, now + rules.out_of_funds_ms / 1000)
    tripped = circuit.open_until is None and circuit.failures >= rules.failure_threshold
    if tripped or was_probe or failure.unreadable_wait or failure.cause is Cause.ROUTE:
        return _rest(circuit, now + rules.cooldown_ms / 1000)
    return circuit


def _rest(circuit: Circuit, until: float) -> Circuit:
    earlier = until if circuit.open_until is None else circuit.open_until
    return evolve(circuit, open_until=max(earlier, until))
