"""What follows a failed attempt."""

from types import SimpleNamespace

import pytest

from llm_governor.core.recovery import Setback, recover
from llm_governor.protocol.config.policy import Fallback, Policy, Rules
from llm_governor.protocol.records import Cause, Failure

DOWN = Failure(cause=Cause.TRANSIENT, status=503)


def following(
    failure=DOWN,
    *,
    mode="auto",
    index=0,
    kind="conversation",
    earlier=None,
    had_output=False,
    client_retries=0,
    has_route=True,
    **rules,
):
    decision = SimpleNamespace(
        route_id="p:a", strategy=mode, routing_mode=mode, fallback_index=index, usage_kind=kind
    )
    policy = Policy(rules=Rules(fallback=Fallback(**rules)))
    setback = Setback(
        decision=decision,
        policy=policy,
        failure=failure,
        earlier=earlier,
        had_output=had_output,
        client_retries=client_retries,
    )
    return recover(setback, lambda retry: has_route)


def test_the_failed_route_is_left_out_of_the_next_attempt():
    retry = following()
    assert (retry.excluded, retry.delay, retry.give_up) == ({"p:a"}, 0, None)


def test_some_failures_are_the_callers_to_handle():
    assert following(Failure(cause=Cause.REQUEST, status=400)) is None
    assert following(kind="title") is None


@pytest.mark.parametrize(
    ("mode", "enabled", "falls_back"),
    [("auto", None, True), ("manual", None, False), ("manual", True, True), ("auto", False, False)],
)
def test_which_modes_fall_back(mode, enabled, falls_back):
    assert (following(mode=mode, enabled=enabled) is not None) == falls_back


def test_output_that_reached_the_caller_ends_the_request():
    assert following(had_output=True).give_up.code == "PARTIAL_OUTPUT_NOT_RETRYABLE"
    assert following(had_output=True, after_partial_output=True).give_up is None


def test_max_attempts_counts_the_first_call():
    refusal = following(index=1, max_attempts=2).give_up
    assert (refusal.code, "status 503" in refusal.message) == ("FALLBACK_EXHAUSTED", True)


def test_the_same_route_is_tried_with_a_growing_wait_and_then_left():
    rules = {"same_route_retries": 2, "max_attempts": 9, "backoff_ms": 1000}
    first = following(**rules)
    second = following(index=1, earlier=first, **rules)
    third = following(index=2, earlier=second, **rules)
    assert 0.5 <= first.delay <= 1 <= second.delay <= 2
    assert (second.same_route, second.excluded) == ("p:a", set())
    assert (third.same_route, third.excluded) == (None, {"p:a"})


@pytest.mark.parametrize(
    "failure", [{"retry_after": 9}, {"unreadable_wait": True}, {"cause": Cause.OUT_OF_FUNDS}]
)
def test_a_route_that_will_not_be_back_soon_is_not_waited_for(failure):
    failure = Failure(**{"cause": Cause.TRANSIENT, **failure})
    retry = following(failure, same_route_retries=1, max_backoff_ms=8000)
    assert (retry.same_route, retry.excluded) == (None, {"p:a"})


@pytest.mark.parametrize("mode", ["auto", "manual"])
def test_with_no_other_route_the_clients_own_retries_are_made(mode):
    alone = {"mode": mode, "client_retries": 2, "has_route": False}
    first = following(**alone)
    second = following(index=1, earlier=first, **alone)
    third = following(index=2, earlier=second, **alone)
    assert [(each.same_route, each.give_up) for each in (first, second)] == [("p:a", None)] * 2
    assert 0.375 <= first.delay <= 0.5 < second.delay <= 1
    assert third is None if mode == "manual" else third.give_up.code == "FALLBACK_EXHAUSTED"
