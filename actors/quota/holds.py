"""How much an attempt holds while it is in flight."""

from ...protocol.decision import Decision
from ...protocol.messages import Proposal
from ...protocol.quota.limits import FREE, Hold
from ...protocol.quota.prices import MAX_HOLD_NANOS, PPM, price, weights_of


def _weights(decision: Decision) -> tuple[int, int]:
    """Of the context and of the output. Any of the context may be of the dearest kind."""
    if not decision.weights:
        return PPM, PPM
    plain, output, read, written = weights_of(decision.weights)
    return max(plain, read, written), output


def hold_for(proposal: Proposal) -> Hold:
    """The context and the output limit. A generous default stands in for whichever is unknown."""
    admit, decision, credits = proposal.admit, proposal.decision, proposal.policy.rules.credits
    context, output = admit.context_tokens, decision.max_output_tokens
    for_context, for_output = _weights(decision)
    weighted = context * for_context + (output or 0) * for_output
    if not credits.hard_cap and (output is None or admit.prompt.context_tokens is None):
        weighted += credits.hold_tokens * max(for_context, for_output)
    nanos = price(weighted, decision.multiplier_ppm, decision.tokens_per_credit)
    need = nanos or 1 if credits.hard_cap else 1
    if credits.free_routes_stay_open and not decision.multiplier_ppm:
        need = FREE
    scope, request = decision.task_scope, decision.parent_request_id or decision.request_id
    return Hold(
        proposal.limits.budgets,
        nanos if credits.hard_cap else min(nanos, MAX_HOLD_NANOS),
        need,
        proposal.rates,
        context,
        None if scope is None else (admit.session.family, scope, request),
        decision.parent_request_id is None,
    )


def affordable_output(decision: Decision, nanos: int) -> int:
    """The most output tokens that fit in `nanos` beside the context."""
    for_context, for_output = _weights(decision)
    if not decision.multiplier_ppm or not for_output:
        return 0  # output costs nothing, so less of it cannot help
    weighted = nanos * decision.tokens_per_credit * 1000 // decision.multiplier_ppm
    return (weighted - decision.context_tokens * for_context) // for_output


def could_fit(decision: Decision, hold: Hold, nanos: int) -> bool:
    """Whether it would, perhaps with less output, if the calls in flight cost nothing."""
    return hold.need <= nanos or affordable_output(decision, nanos) > 0
