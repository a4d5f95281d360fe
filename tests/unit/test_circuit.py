"""The breaker's state machine."""

import pytest

from llm_governor.actors.breaker import circuit
from llm_governor.actors.breaker.circuit import HEALTHY
from llm_governor.protocol.circuits import PROBE_SECONDS, Passage
from llm_governor.protocol.config.policy import Breaker
from llm_governor.protocol.records import Cause, Failure

RULES = Breaker(failure_threshold=2, cooldown_ms=30_000, max_retry_after_ms=100_000)


def failed(state=HEALTHY, attempt="a", now=0, **failure):
    return circuit.failed(
        state, attempt, Failure(**{"cause": Cause.TRANSIENT, **failure}), now, RULES
    )


OPEN = failed(failed())


def test_only_consecutive_failures_open_it():
    assert failed().passage(0) is Passage.FREE
    assert failed(circuit.succeeded(failed(), "b", 0)).passage(0) is Passage.FREE
    assert [OPEN.passage(now) for now in (29, 30)] == [Passage.LAST_RESORT, Passage.PROBE]


def test_one_probe_at_a_time_and_only_the_probe_closes_it():
    probing = circuit.probing(OPEN, "probe", 30)
    assert probing.passage(31) is Passage.BARRED
    assert circuit.succeeded(probing, "earlier", 31) == probing
    assert circuit.succeeded(probing, "probe", 31) is HEALTHY
    assert circuit.released(probing, "probe").passage(31) is Passage.PROBE
    assert probing.passage(30 + PROBE_SECONDS) is Passage.PROBE


def test_a_failed_probe_starts_another_rest():
    assert failed(circuit.probing(OPEN, "probe", 30), "probe", now=31).open_until == 61


@pytest.mark.parametrize(
    ("failure", "until", "passage"),
    [
        ({"retry_after": 5}, 5, Passage.BARRED),
        ({"retry_after": 5000}, 100, Passage.BARRED),
        ({"unreadable_wait": True}, 30, Passage.LAST_RESORT),
        ({"cause": Cause.OUT_OF_FUNDS}, 300, Passage.LAST_RESORT),
        ({"retry_after": 0}, None, Passage.FREE),
    ],
)
def test_one_failure_rests_it_if_the_provider_says_so(failure, until, passage):
    state = failed(**failure)
    assert (state.open_until, state.passage(1)) == (until, passage)


def test_a_shorter_wait_never_cuts_a_longer_one():
    assert failed(failed(retry_after=60), retry_after=1).barred_until == 60
