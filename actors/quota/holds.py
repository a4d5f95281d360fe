"""How much an attempt holds while it is in flight."""

from ...protocol.credits import MAX_HOLD_NANOS, price
from ...protocol.messages import Proposal
from ...protocol.records import Hold


def hold_for(proposal: Proposal) -> Hold:
    """The context and the output limit. A generous default stands in for whichever is unknown."""
    admit, decision = proposal.admit, proposal.decision
    output = decision.max_output_tokens
    tokens = admit.context_tokens + (output or 0)
    if output is None or admit.prompt.context_tokens is None:
        tokens += proposal.policy.rules.credits.hold_tokens
    nanos = price(tokens, decision.multiplier_ppm, decision.tokens_per_credit)
    scope = decision.task_scope
    return Hold(
        (decision.user_id, decision.period),
        min(nanos, MAX_HOLD_NANOS),
        proposal.policy.limit_nanos(decision.user_id),
        None
        if scope is None
        else (admit.session.family, scope, decision.parent_request_id or decision.request_id),
    )
