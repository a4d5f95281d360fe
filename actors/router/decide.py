"""From a request and its findings to a decision. Pure: the same inputs give the same record."""

from attrs import frozen

from ...protocol.circuits import Circuits, Passage
from ...protocol.decision import Candidate, CandidateSet, Decision
from ...protocol.errors import Code, Refusal
from ...protocol.request import Advice, AttemptRequest, Findings, Proposal
from ...protocol.values import CONVERSATION, UNKNOWN, Classification, Mode
from . import history, refusals
from .filters import Needs
from .strategies import MANUAL, Goal, goal_of
from .table import Plan, Table

_NONE: frozenset[str] = frozenset()
_NO_ADVICE = Advice()
_NO_ROUTE = Candidate("", None, 0)
_NO_PLAN = Plan(goal=MANUAL, candidates={}, exclusions=(), candidate_set=CandidateSet.of((), ()))


@frozen(kw_only=True)
class Moment:
    """The time and the routes' availability, read once for a batch of decisions."""

    now: int
    day: str
    circuits: Circuits
    steady: float
    open_routes: frozenset[str]
    barred: frozenset[str]  # of those, the ones that not even a probe may try

    @classmethod
    def of(cls, table: Table, *, now: int, day: str, circuits: Circuits, steady: float) -> "Moment":
        routes = table.models if circuits.troubled else ()
        passages = {route: circuits.passage(route, steady) for route in routes}
        return cls(
            now=now,
            day=day,
            circuits=circuits,
            steady=steady,
            open_routes=frozenset(r for r, p in passages.items() if p >= Passage.LAST_RESORT),
            barred=frozenset(r for r, p in passages.items() if p is Passage.BARRED),
        )


def classification_of(request: AttemptRequest, findings: Findings) -> Classification:
    """A request that was refused before it was classified keeps its turn's, for the next step."""
    if findings.classification is not None:
        return findings.classification
    turn = request.previous if request.prompt.tool_result else None
    return turn.classification if turn else UNKNOWN


def decide(request: AttemptRequest, findings: Findings, table: Table, moment: Moment) -> Proposal:
    session, side_call, retry = findings.session, request.side_call, request.retry
    kind, mode = classification_of(request, findings), request.mode(session, table.pricing)

    refusal = findings.refusal or (retry.give_up if retry else None)
    plan = plan_for(request, findings, table, moment)
    if isinstance(plan, Refusal):
        refusal, plan = refusal or plan, _NO_PLAN
    chosen = None if refusal else _choose(request, mode, plan)
    if chosen is None and refusal is None:
        refusal = findings.stopped or _no_route(request, kind, plan, table, moment)

    route = chosen.route if chosen else None
    limits = table.limits(session.user_id, session.claimed_groups, moment.day, route)
    stopped = refusal or findings.stopped
    chosen, baseline = chosen or _NO_ROUTE, plan.baseline or _NO_ROUTE
    causes, changed_fields = history.compare(
        request, mode=mode, kind=kind, plan=plan, route=route, revision=table.pricing.revision
    )
    decision = Decision(
        request_id=request.id,
        fallback_index=request.index,
        usage_kind=side_call.usage_kind if side_call else CONVERSATION,
        parent_request_id=side_call.parent_request_id if side_call else None,
        session_id=session.id,
        user_id=session.user_id,
        turn=request.turn,
        step=request.step,
        created_at=moment.now,
        day=moment.day,
        config_revision=table.pricing.revision,
        selection_mode="manual" if mode == "manual" else "auto",
        routing_mode=mode,
        strategy=plan.goal.strategy,
        task_type=kind.task_type,
        complexity=kind.complexity,
        difficulty=kind.difficulty,
        confidence=kind.confidence,
        classifier_source=kind.source,
        classifier_reason=kind.reason,
        context_tokens=request.context_tokens,
        images=bool(request.prompt.needs_vision),
        tools=bool(request.prompt.tools),
        minimum_quality=plan.goal.minimum_quality,
        route_id=route,
        error_code=refusal.code.value if refusal else None,
        multiplier_ppm=chosen.multiplier_ppm,
        weights=chosen.weights,
        tokens_per_credit=table.pricing.rules.credits.tokens_per_credit,
        quality=chosen.quality,
        baseline_ppm=baseline.multiplier_ppm,
        baseline_weights=baseline.weights,
        baseline_quality=baseline.quality,
        max_output_tokens=_output_limit(request, findings, route, table),
        limits=limits.names,
        stopped_by=(stopped and stopped.limit) or "",
        task_scope=session.task.scope if session.task else None,
        finalize=findings.finalize,
        causes=causes,
        changed_fields=changed_fields,
        candidate_set=plan.candidate_set,
    )
    return Proposal(
        request=request,
        findings=findings,
        decision=decision,
        refusal=refusal,
        limits=limits,
        policy=table.policy,
        pricing=table.pricing,
        last_resort=plan.last_resort,
    )


def plan_for(
    request: AttemptRequest, findings: Findings, table: Table, moment: Moment
) -> Plan | Refusal:
    """The routes that could serve it, ranked."""
    session, retry, rules = findings.session, request.retry, table.pricing.rules
    kind, mode = classification_of(request, findings), request.mode(session, table.pricing)
    excluded = retry.excluded if retry else _NONE
    falling_back = retry is not None and rules.fallback.applies_to(mode)
    only = None
    if mode == "manual":
        route = _named_route(request, findings, table)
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
    open_routes = moment.open_routes
    if retry is not None and retry.insists:
        only, excluded, open_routes = retry.same_route, _NONE, _NONE
    advice = findings.advice or _NO_ADVICE
    if advice.order is not None and goal is not MANUAL:
        goal = Goal("custom", order=advice.order)
    needs = Needs(
        allow=table.policy.user(session.user_id).allow,
        providers=request.providers,
        images=request.prompt.needs_vision,
        tools=request.prompt.tools,
        context_tokens=table.context_class(request.context_tokens),
        excluded=excluded,
        open_routes=open_routes,
        window_above=retry.window_above if retry else None,
        saturated=findings.saturated,
        over_quota=findings.refusal is not None and findings.refusal.code is Code.QUOTA_EXCEEDED,
        free_only=findings.free_only,
    )
    return table.plan(goal, kind.task_type, only, needs, moment.barred, advice.scores)


def _named_route(request: AttemptRequest, findings: Findings, table: Table) -> str | Refusal:
    name = request.model if request.model is not None else findings.session.manual_route
    if name is None:
        return refusals.NO_MODEL_NAMED
    # A selection was resolved when it was made, so a later model cannot make it ambiguous.
    if request.model is None and name in table.models:
        return name
    # The classifier's route is given in full, and need not be under `models`.
    if request.side_call is not None and name == table.pricing.rules.auto.llm_classifier.route:
        return name
    return table.names.resolve(name, request.providers)


def _choose(request: AttemptRequest, mode: Mode, plan: Plan) -> Candidate | None:
    """The best, unless the request has a route to stay on that is still a candidate."""
    last = request.previous
    if request.retry is not None:
        stay = request.retry.same_route
    elif request.prompt.tool_result and last is not None and last.routing_mode == mode:
        stay = last.route_id
    else:
        return plan.best
    return plan.candidates.get(stay or "", plan.best)


def _no_route(
    request: AttemptRequest, kind: Classification, plan: Plan, table: Table, moment: Moment
) -> Refusal:
    waits = (moment.circuits.retry_after(route, moment.steady) for route in plan.resting)
    return refusals.explain(
        plan,
        task=kind.task_type,
        reach=request.providers or table.catalogue.providers or (),
        failure=request.retry.failure if request.retry else None,
        retry_after=min(waits, default=None),
    )


def _output_limit(
    request: AttemptRequest, findings: Findings, route: str | None, table: Table
) -> int | None:
    """The caller's, within the model's own. Under a hard cap there always is one."""
    limit, credits = (
        findings.lowered_output or request.max_output_tokens,
        table.policy.rules.credits,
    )
    if route is None or (limit is None and not credits.hard_cap):
        return limit
    limit = limit or credits.default_output_tokens
    most = table.models[route].max_output_tokens if route in table.models else None
    return min(limit, most or limit)
