"""How much an attempt holds against its limits while it is in flight."""

from attrs import frozen

from ..decision import Decision
from ..request import Proposal
from .limits import Limits
from .prices import MAX_HOLD_NANOS, affordable, price
from .tasks import TaskKey, TaskStep


@frozen(weakref_slot=False)
class Hold:
    """An estimate of an attempt's cost. It is never charged."""

    limits: Limits
    nanos: int
    need: int | None = 1
    """How much must be left to admit it. None for a free route that stays open."""
    tokens: int = 0  # counted toward the rate limits at once
    task: TaskStep | None = None
    is_request: bool = True  # False for the classifier's call, which is part of another request


def _context_weight(decision: Decision) -> int:
    """Any of the context may turn out to be of the dearest kind."""
    weights = decision.weights
    return max(weights.input, weights.cache_read, weights.cache_write)


def hold_for(proposal: Proposal) -> Hold:
    """The context and the output limit. A generous default stands in for whichever is unknown."""
    request, decision, credits = proposal.request, proposal.decision, proposal.policy.rules.credits
    context, output = request.context_tokens, decision.max_output_tokens
    for_context, for_output = _context_weight(decision), decision.weights.output
    weighted = context * for_context + (output or 0) * for_output
    if not credits.hard_cap and (output is None or request.prompt.context_tokens is None):
        weighted += credits.hold_tokens * max(for_context, for_output)
    nanos = price(weighted, decision.multiplier_ppm, decision.tokens_per_credit)
    need: int | None = max(nanos, 1) if credits.hard_cap else 1
    if credits.free_routes_stay_open and not decision.multiplier_ppm:
        need = None
    return Hold(
        limits=proposal.limits,
        nanos=nanos if credits.hard_cap else min(nanos, MAX_HOLD_NANOS),
        need=need,
        tokens=context,
        task=_task_step(proposal),
        is_request=decision.parent_request_id is None,
    )


def _task_step(proposal: Proposal) -> TaskStep | None:
    request, findings = proposal.request, proposal.findings
    task = findings.session.task
    if task is None:
        return None
    # A turn's first request always goes out, and so does the last answer of an exhausted task.
    checked = request.prompt.tool_result and not findings.finalize
    return TaskStep(
        key=TaskKey(findings.session.family, task.scope),
        request_id=proposal.decision.parent_request_id or request.id,
        began=request.began,
        must_fit=task if checked else None,
    )


def affordable_output(decision: Decision, nanos: int) -> int:
    """The most output tokens that fit in `nanos` beside the context."""
    if not decision.multiplier_ppm or not decision.weights.output:
        return 0  # output costs nothing, so less of it cannot help
    weighted = affordable(nanos, decision.multiplier_ppm, decision.tokens_per_credit)
    weighted -= decision.context_tokens * _context_weight(decision)
    return weighted // decision.weights.output
