"""The rules of a stream's life, with no stream."""

import pytest

from llm_governor.harness.streaming.states import Lifecycle, State, Trigger


@pytest.mark.parametrize(
    ("triggers", "state"),
    [
        ("read deliver read deliver", State.IDLE),
        ("read end", State.ENDED),
        ("close read", State.ENDED),
        ("close leave", State.ENDED),
        ("read close deliver", State.INTERRUPTED),
        ("read close end", State.ENDED),
        ("read leave deliver", State.IDLE),
        ("leave close read", State.LEFT),
        ("read fork deliver close leave end", State.INHERITED),
    ],
)
def test_where_triggers_lead(triggers, state):
    lifecycle = Lifecycle()
    for trigger in triggers.split():
        lifecycle.apply(Trigger(trigger))
    assert lifecycle.state is state
