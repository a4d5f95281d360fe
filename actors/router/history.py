"""How a decision relates to the one before it in its session."""

from functools import cache
from itertools import compress

from ...protocol.messages import Admit
from ...protocol.values import Classification
from .table import Plan

_CAUSES = ("fallback", "selection_mode_change", "config_change", "resume", "initial", "step")
_FIELDS = (
    "selection_mode",
    "strategy",
    "classification",
    "minimum_quality",
    "selected_route",
    "config_revision",
    "candidate_set",
)


@cache
def _those(names: tuple[str, ...], *applies: bool) -> tuple[str, ...]:
    return tuple(compress(names, applies))


def compare(
    admit: Admit, selection: str, kind: Classification, plan: Plan, route: str | None, revision: int
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The causes, with the trigger first, and the fields that changed."""
    last = admit.previous
    if last is None:
        return ("initial",), ()
    switched, revised = last.selection_mode != selection, last.config_revision != revision
    fallback = admit.index > 0
    causes = _those(_CAUSES, fallback, switched, revised, admit.resumed, False, not fallback)
    return causes, _those(
        _FIELDS,
        switched,
        last.strategy != plan.goal.strategy,
        last.task_type != kind.task_type or last.complexity != kind.complexity,
        last.minimum_quality != plan.goal.minimum_quality,
        last.route_id != route,
        revised,
        last.candidate_set.digest != plan.candidate_set.digest,
    )
