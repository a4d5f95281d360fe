"""Why no route was chosen, and what to change."""

from collections import defaultdict
from collections.abc import Iterable

from ...protocol.config.routes import split_route
from ...protocol.decision import Reason
from ...protocol.errors import Code, Refusal
from ...protocol.records import Failure
from .strategies import MANUAL
from .table import Plan

_NAMED = 4
NO_MODEL_NAMED = Refusal(
    Code.MODEL_NOT_FOUND,
    'the session is in Manual and no model is named; pass model="provider:model" or '
    'model="auto", call session.select(), or set routing.default',
)

_REASONS: dict[Reason, tuple[Code, str]] = {
    "not_active_provider": (
        Code.PROVIDER_UNAVAILABLE,
        "not on a provider that the harness has ({providers})",
    ),
    "disabled": (Code.MODEL_DISABLED, "disabled (set `enabled: true`)"),
    "access_denied": (Code.MODEL_ACCESS_DENIED, "not allowed for this user (see their `allow`)"),
    "capability_not_supported": (
        Code.CAPABILITY_NOT_SUPPORTED,
        "unable to take this request's images or tools (see `capabilities`)",
    ),
    "context_too_small": (
        Code.CAPABILITY_NOT_SUPPORTED,
        "too small for this context (see `context_window`)",
    ),
    "excluded_in_request": (Code.FALLBACK_EXHAUSTED, "tried already"),
    "circuit_open": (Code.PROVIDER_UNAVAILABLE, "resting after failures"),
    "rate_limited": (Code.RATE_LIMITED, "at its `rate_limits`"),
    "quota_exceeded": (Code.QUOTA_EXCEEDED, "past the user's quota"),
    "quality_missing": (Code.NO_MODEL_MATCHED, "without a score for {task} (add `quality`)"),
    "declined_by_strategy": (Code.NO_MODEL_MATCHED, "left out by the custom strategy"),
    "below_minimum_quality": (
        Code.NO_MODEL_MATCHED,
        "below the minimum quality of {minimum} "
        "(lower it, or set routing.credit_first.on_no_match: quality_first)",
    ),
}


def _some(names: list[str]) -> str:
    more = len(names) - _NAMED
    return ", ".join(names[:_NAMED]) + f" and {more} more" * (more > 0)


def explain(
    plan: Plan,
    *,
    task: str,
    reach: Iterable[str],
    failure: Failure | None,
    retry_after: float | None,
) -> Refusal:
    providers = _some(sorted({split_route(name)[0] for name in reach})) or "none"

    def words(reason: Reason) -> str:
        minimum = plan.goal.minimum_quality
        return _REASONS[reason][1].format(task=task, minimum=minimum, providers=providers)

    if plan.goal == MANUAL:
        (excluded,) = plan.exclusions
        code, why = _REASONS[excluded.reason][0], f"{excluded.route} is {words(excluded.reason)}"
    else:
        code = Code.PROVIDER_UNAVAILABLE if plan.resting else Code.NO_MODEL_MATCHED
        routes: defaultdict[Reason, list[str]] = defaultdict(list)
        for excluded in plan.exclusions:
            routes[excluded.reason].append(excluded.route)
        reasons = "; ".join(f"{_some(those)}: {words(reason)}" for reason, those in routes.items())
        why = "no model can serve this request: " + (
            reasons or "the policy has none (add them under `models`)"
        )
    if failure is not None:
        code, why = Code.FALLBACK_EXHAUSTED, f"the last attempt failed ({failure}), and {why}"
    return Refusal(code, why, retry_after)
