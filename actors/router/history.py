"""How a decision relates to the one before it in its session."""

from functools import cache
from itertools import compress
from typing import NamedTuple

from ...protocol.request import AttemptRequest
from ...protocol.values import Classification, Mode
from .table import Plan


class Comparison(NamedTuple):
    causes: tuple[str, ...]  # the trigger is first
    changed_fields: tuple[str, ...]


_CAUSES = ("fallback", "selection_mode_change", "config_change", "resume", "step")
_FIELDS = (
    *("selection_mode", "strategy", "classification", "minimum_quality", "selected_route"),
    *("config_revision", "candidate_set"),
)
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
    return Comparison(
        _those(_CAUSES, fallback, switched, revised, request.resumed, not fallback),
        _those(
            _FIELDS,
            switched,
            last.strategy != plan.goal.strategy,
            last.task_type != kind.task_type or last.complexity != kind.complexity,
            last.minimum_quality != plan.goal.minimum_quality,
            last.route_id != route,
            revised,
            last.candidate_set.digest != plan.candidate_set.digest,
        ),
    )


@cache  # building the names afresh took 3% of a request's time
def _those(names: tuple[str, ...], *applies: bool) -> tuple[str, ...]:
    return tuple(compress(names, applies))
