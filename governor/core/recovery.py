"""What follows a failed attempt: the same route again, another route, or nothing."""

import random
from collections.abc import Callable

from attrs import evolve, frozen

from ..protocol.config.policy import Policy
from ..protocol.decision import Decision
from ..protocol.errors import Code, Refusal
from ..protocol.records import Cause, Failure
from ..protocol.request import Retry, Spare
from ..protocol.values import CONVERSATION

_MOST_ADAPTATIONS = 6
_LONGEST_NAMED_WAIT = 120  # the `openai` client's own limit


@frozen(kw_only=True)
class Setback:
    """A failed attempt, with all that decides what follows it."""

    decision: Decision
    policy: Policy
    failure: Failure
    earlier: Retry | None = None  # what led to this attempt
    had_output: bool = False
    client_retries: int = 0  # that the adapter switched off
    can_adapt: bool = False  # the error taught us how to change the request for this route
    context_window: int | None = None  # of its route


def recover(setback: Setback, has_route: Callable[[Retry], bool]) -> Retry | None:
    """The next step of the request, or None if the failure is the caller's to handle."""
    decision, failure, earlier = setback.decision, setback.failure, setback.earlier
    rules, route = setback.policy.rules.fallback, decision.route_id or ""
    retry = Retry(policy=setback.policy, failure=failure)
    if earlier is not None:
        retry = evolve(
            earlier, failure=failure, same_route=None, same_route_count=0, insists=False, delay=0
        )
    if setback.can_adapt and not setback.had_output and retry.adapted < _MOST_ADAPTATIONS:
        return evolve(retry, same_route=route, insists=True, adapted=retry.adapted + 1)
    if decision.usage_kind != CONVERSATION:
        return None
    tries = decision.fallback_index + 1 - retry.adapted
    may_go_on = tries < rules.max_attempts
    elsewhere = evolve(retry, excluded=retry.excluded | {route})
    if not failure.is_providers:
        better = _better_suited(setback, elsewhere)
        if better and may_go_on and has_route(better):
            return better
        # A fallback's own trouble does not use up the retries that an earlier route is owed.
        owed = None if setback.had_output else retry.spare
        is_owed = owed is not None and owed.route != route and tries <= owed.retries
        return _as_the_client_would(elsewhere, owed) if owed and is_owed else None
    if setback.had_output and not rules.after_partial_output:
        why = f"{route} failed ({failure}) after its output had reached the caller"
        return evolve(retry, give_up=Refusal(Code.PARTIAL_OUTPUT_NOT_RETRYABLE, why))

    spare = _spare(setback, retry.spare)
    retry, elsewhere = evolve(retry, spare=spare), evolve(elsewhere, spare=spare)
    repeats = earlier.same_route_count if earlier and earlier.same_route == route else 0
    delay = _configured_delay(setback, repeats)
    falls_back = rules.applies_to(decision.routing_mode)
    if may_go_on and delay is not None:
        return evolve(retry, same_route=route, same_route_count=repeats + 1, delay=delay)
    if may_go_on and falls_back and has_route(elsewhere):
        return elsewhere
    if spare is not None and tries <= spare.retries:
        return _as_the_client_would(elsewhere, spare)
    if delay is None and not falls_back:
        return None
    if may_go_on:
        return elsewhere  # the router records why no route is left
    why = (
        f"the last attempt, on {route}, failed ({failure}), "
        f"and fallback.max_attempts is {rules.max_attempts}"
    )
    return evolve(retry, give_up=Refusal(Code.FALLBACK_EXHAUSTED, why))


def _better_suited(setback: Setback, elsewhere: Retry) -> Retry | None:
    """For a request that is fine in itself, but not for this model."""
    decision, rules = setback.decision, setback.policy.rules.fallback
    if setback.had_output or not rules.applies_to(decision.routing_mode):
        return None
    if setback.failure.cause is Cause.OVERFLOW and rules.on_context_overflow:
        return evolve(elsewhere, window_above=setback.context_window or decision.context_tokens)
    is_our_choice = decision.strategy != "manual"
    return elsewhere if setback.failure.cause is Cause.UNSUITED and is_our_choice else None


def _spare(setback: Setback, earlier: Spare | None) -> Spare | None:
    route, failure = setback.decision.route_id or "", setback.failure
    is_same = earlier is not None and earlier.route == route
    may_pass = (
        failure.cause is Cause.TRANSIENT and (failure.retry_after or 0) <= _LONGEST_NAMED_WAIT
    )
    if not may_pass:
        return None if is_same else earlier
    tries = earlier.tries if earlier and is_same else 0
    return Spare(route=route, failure=failure, retries=setback.client_retries, tries=tries)


def _as_the_client_would(retry: Retry, spare: Spare) -> Retry:
    """By default these are the SDKs' own waits: up to half a second, and then twice as long."""
    rules = retry.policy.rules.fallback
    backoff = min(rules.max_backoff_ms, 2 * rules.backoff_ms * 2 ** min(spare.tries, 30)) / 1000
    return evolve(
        retry,
        same_route=spare.route,
        insists=True,
        delay=spare.failure.retry_after or backoff * random.uniform(0.75, 1),
        spare=evolve(spare, tries=spare.tries + 1),
    )


def _configured_delay(setback: Setback, repeats: int) -> float | None:
    """Seconds to wait before one of `same_route_retries`, or None not to make one."""
    rules, failure = setback.policy.rules.fallback, setback.failure
    longest, named = rules.max_backoff_ms / 1000, failure.retry_after or 0
    if repeats >= rules.same_route_retries or failure.cause is not Cause.TRANSIENT:
        return None
    if failure.unreadable_wait or named > longest:
        return None
    backoff: float = min(longest, rules.backoff_ms / 1000 * 2**repeats)
    # A named wait starts when the breaker hears of it, so the jitter goes on top.
    return named + random.uniform(backoff / 2, backoff)
