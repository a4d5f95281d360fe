"""What follows a failed attempt: the same route again, another route, or nothing."""

import random

from attrs import evolve

from ..protocol.config.policy import Fallback, Policy
from ..protocol.decision import Decision
from ..protocol.errors import Code, Refusal
from ..protocol.records import Failure
from ..protocol.request import Retry
from ..protocol.values import CONVERSATION


def recover(
    decision: Decision, policy: Policy, failure: Failure, *, earlier: Retry | None, had_output: bool
) -> Retry | None:
    """The next step of the request, or None if the failure is the caller's to handle."""
    if not failure.retryable or decision.usage_kind != CONVERSATION:
        return None
    rules, route = policy.rules.fallback, decision.route_id or ""
    excluded = earlier.excluded if earlier else frozenset()
    retry = Retry(policy=policy, failure=failure, excluded=excluded)
    if had_output and not rules.after_partial_output:
        why = f"{route} failed ({failure}) after its output had reached the caller"
        return evolve(retry, give_up=Refusal(Code.PARTIAL_OUTPUT_NOT_RETRYABLE, why))

    repeats = earlier.same_route_count if earlier and earlier.same_route == route else 0
    delay = _delay(rules, failure, repeats)
    if delay is None and not rules.applies_to(decision.routing_mode):
        return None
    if decision.fallback_index + 1 >= rules.max_attempts:
        why = (
            f"the last attempt, on {route}, failed ({failure}), "
            f"and fallback.max_attempts is {rules.max_attempts}"
        )
        return evolve(retry, give_up=Refusal(Code.FALLBACK_EXHAUSTED, why))
    if delay is None:
        return evolve(retry, excluded=excluded | {route})
    return evolve(retry, same_route=route, same_route_count=repeats + 1, delay=delay)


def _delay(rules: Fallback, failure: Failure, repeats: int) -> float | None:
    """Seconds to wait before trying the same route again, or None not to."""
    longest, named = rules.max_backoff_ms / 1000, failure.retry_after or 0
    if repeats >= rules.same_route_retries or failure.out_of_funds:
        return None
    if failure.unreadable_wait or named > longest:
        return None
    backoff: float = min(longest, rules.backoff_ms / 1000 * 2**repeats)
    # A named wait starts when the breaker hears of it, so the jitter goes on top.
    return named + random.uniform(backoff / 2, backoff)
