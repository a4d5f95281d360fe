"""How a decision relates to the one before it in its session."""

from itertools import compress
from typing import NamedTuple

from ...protocol.request import AttemptRequest
from ...protocol.values import Classification, Mode
from .table import Plan


class Comparison(NamedTuple):
    causes: tuple[str, ...]  # the trigger is first
    changed_fields: tuple[str, ...]


_INITIAL = Comparison(("initial",), ())


def compare(
    request: AttemptRequest,
    *,
    mode: Mode,
    kind: Classification,
    plan: Plan,
    route: str | None,
    revision: int,
) -> Comparison:
    last = request.previous
    if last is None:
        return _INITIAL
    switched = (last.selection_mode == "manual") != (mode == "manual")
    revised, fallback = last.config_revision != revision, request.index > 0
    causes = {
        "fallback": fallback,
        "selection_mode_change": switched,
        "config_change": revised,
        "resume": request.resumed,
        "step": not fallback,
    }
    changed = {
        "selection_mode": switched,
        "strategy": last.strategy != plan.goal.strategy,
        "classification": last.task_type != kind.task_type or last.complexity != kind.complexity,
        "minimum_quality": last.minimum_quality != plan.goal.minimum_quality,
        "selected_route": last.route_id != route,
        "config_revision": revised,
        "candidate_set": last.candidate_set.digest != plan.candidate_set.digest,
    }
    return Comparison(
        tuple(compress(causes, causes.values())), tuple(compress(changed, changed.values()))
    )
