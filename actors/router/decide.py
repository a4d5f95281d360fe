"""From a classified request to its decision. Pure: the same inputs give the same record."""

from attrs import frozen

from ...protocol.circuits import Circuits, Passage
from ...protocol.decision import Candidate, CandidateSet, Decision
from ...protocol.errors import Code, Refusal
from ...protocol.messages import Admit, Advice, Classified, Proposal
from ...protocol.values import CONVERSATION, Mode
from . import history, refusals
from .filters import Needs
from .recovery import may_fall_back
from .strategies import MANUAL, Goal, goal_of
from .table import Plan, Table

_NONE: frozenset[str] = frozenset()
_NO_ADVICE = Advice()
_NO_ROUTE = Candidate("", None, 0)
_NO_PLAN = Plan(MANUAL, None, {}, (), None, CandidateSet.of((), ()))


@frozen
class Moment:
    """The time and the routes' availability, read once for a batch of decisions."""

    now: int
    day: str
    circuits: Circuits
    steady: float
    open_routes: frozenset[str]
    barred: frozenset[str]

    @classmethod
    def of(cls, now: int, day: str, circuits: Circuits, steady: float, table: Table) -> "Moment":
        if not circuits.troubled:
            return cls(now, day, circuits, steady, _NONE, _NONE)
        passages = {route: circuits.passage(route, steady) for route in table.models}
        open_routes, barred = (
            frozenset(route for route, passage in passages.items() if passage >= level)
            for level in (Passage.LAST_RESORT, Passage.BARRED)
        )
        return cls(now, day, circuits, steady, open_routes, barred)


def decide(request: Classified, table: Table, moment: Moment) -> Proposal:
    admit, kind, rules = request.admit, request.classification, table.pricing.rules
    session, retry = admit.session, admit.retry
    mode, errand = admit.mode(table.pricing), admit.errand
    manual = mode == "manual"

    refusal = request.refusal or (retry.give_up if retry else None)
    plan = plan_for(request, mode, table, moment)
    if isinstance(plan, Refusal):
        refusal, plan = refusal or plan, _NO_PLAN
    chosen = None if refusal else _choose(admit, mode, plan)
    if chosen is None and refusal is None:
        waits = (moment.circuits.retry_after(route, moment.steady) for route in plan.resting)
        failure = retry.failure if retry else None
        reach = admit.providers or table.catalogue.providers or ()
        refusal = admit.stopped or refusals.explain(
            plan, kind.task_type, reach, failure, min(waits, default=None)
        )

    route, output_limit = None, admit.max_output_tokens
    if chosen is not None:
        route = chosen.route
        credits = table.policy.rules.credits
        if output_limit is not None or credits.hard_cap:
            most = table.models[route].max_output_tokens if route in table.models else None
            output_limit = output_limit or credits.default_output_tokens
            output_limit = min(output_limit, most or output_limit)
    limits = table.limits(session.user_id, session.claimed_groups, moment.day)
    labels, rates = limits.labels, limits.rates
    if route in table.route_rates:
        labels, rates = f"{labels}\troute:rate".lstrip(), rates + table.route_rates[route]
    stop = refusal or admit.stopped
    chosen, baseline = chosen or _NO_ROUTE, plan.baseline or _NO_ROUTE
    selection, revision = "manual" if manual else "auto", table.pricing.revision
    decision = Decision(
        admit.request_id,
        admit.index,
        errand.usage_kind if errand else CONVERSATION,
        errand.parent_request_id if errand else None,
        session.id,
        session.user_id,
        admit.turn,
        admit.step,
        moment.now,
        moment.day,
        revision,
        "manual" if manual else "auto",
        mode,
        plan.goal.strategy,
        kind.task_type,
        kind.complexity,
        kind.difficulty,
        kind.confidence,
        kind.source,
        kind.reason,
        admit.context_tokens,
        1 if admit.prompt.needs_vision else 0,
        1 if admit.prompt.tools else 0,
        plan.goal.minimum_quality,
        route,
        refusal.code.value if refusal else None,
        chosen.multiplier_ppm,
        chosen.weights,
        rules.credits.tokens_per_credit,
        chosen.quality,
        baseline.multiplier_ppm,
        baseline.weights,
        baseline.quality,
        output_limit,
        labels,
        (stop and stop.limit) or "",
        session.task_scope,
        1 if admit.finalize else 0,
        *history.compare(admit, selection, kind, plan, route, revision),
        plan.candidate_set,
    )
    return Proposal(
        admit, decision, table.policy, table.pricing, refusal, plan.last_resort, limits, rates
    )


def plan_for(request: Classified, mode: Mode, table: Table, moment: Moment) -> Plan | Refusal:
    admit, kind, rules = request.admit, request.classification, table.pricing.rules
    retry, prompt = admit.retry, admit.prompt
    excluded = retry.excluded if retry else _NONE
    falling_back = retry is not None and may_fall_back(rules.fallback, mode == "manual")
    only = None
    if mode == "manual":
        name = admit.model if admit.model is not None else admit.session.manual_route
        if name is None:
            return refusals.NO_MODEL_NAMED
        # A selection was resolved when it was made, so a later model cannot make it ambiguous.
        selected = admit.model is None and name in table.models
        # The classifier's route is given in full, and need not be under `models`.
        selected |= admit.errand is not None and name == rules.auto.llm_classifier.route
        route = name if selected else table.names.resolve(name, admit.providers)
        if isinstance(route, Refusal):
            return route
        if falling_back and route in excluded:
            goal = goal_of(rules.fallback.strategy, kind, rules)
        else:
            goal, only = MANUAL, route
    else:
        goal = goal_of(mode, kind, rules)
        if retry is not None and not falling_back:
            only = retry.same_route
    advice = request.advice or _NO_ADVICE
    if advice.order is not None and goal is not MANUAL:
        goal = Goal("custom", None, advice.order)
    needs = Needs(
        table.policy.user(admit.session.user_id).allow,
        admit.providers,
        prompt.needs_vision,
        prompt.tools,
        table.context_class(admit.context_tokens),
        excluded,
        moment.open_routes,
        admit.saturated,
        request.refusal is not None and request.refusal.code is Code.QUOTA_EXCEEDED,
        admit.free_only,
    )
    return table.plan(goal, kind.task_type, only, needs, moment.barred, advice.scores)


def _choose(admit: Admit, mode: Mode, plan: Plan) -> Candidate | None:
    """The best, unless the request has a route to stay on that is still a candidate."""
    last = admit.previous
    if admit.retry is not None:
        stay = admit.retry.same_route
    elif admit.prompt.tool_result and last is not None and last.routing_mode == mode:
        stay = last.route_id
    else:
        return plan.best
    return plan.candidates.get(stay or "", plan.best)
