"""What follows when a limit stops an attempt: a wait, another try on other terms, or a refusal."""

from datetime import datetime
from zoneinfo import ZoneInfo

from ..errors import Code, Refusal
from ..request import Findings, Proposal
from .holds import Hold, affordable_output
from .periods import SPANS
from .prices import format_credits
from .tally import NoRoom, Room, Stop, TaskExhausted, TooFast, room

_TASK_EXHAUSTED = Refusal(
    Code.TASK_BUDGET_EXHAUSTED,
    "the task has used its budget and had its last answer; start a new scope, or reset() it",
)


def is_worth_waiting(proposal: Proposal, hold: Hold, stop: NoRoom) -> bool:
    """Whether it would fit, perhaps with less output, if the calls in flight cost nothing."""
    if room(stop.limit, stop.balance, hold.need) is not Room.HELD:
        return False
    return (hold.need or 0) <= stop.left or affordable_output(proposal.decision, stop.left) > 0


def after_stop(proposal: Proposal, stop: Stop, *, waited: bool = False) -> Findings:
    """The findings to route the request again with. They may hold its refusal.

    `waited`: the budget is held by calls in flight, and the request can wait no longer.
    """
    findings = proposal.findings.for_next_pass()
    if isinstance(stop, TaskExhausted):
        # An exhausted task gets one last answer in each turn.
        is_over = proposal.request.index == 0 and proposal.request.had_last_answer
        return findings._replace(finalize=True, refusal=_TASK_EXHAUSTED if is_over else None)
    if isinstance(stop, TooFast):
        return _after_rate_limit(findings, stop)

    credits = proposal.policy.rules.credits
    if credits.hard_cap and stop.limit:
        output = affordable_output(proposal.decision, stop.left - stop.balance.held)
        if output > 0:
            return findings._replace(lowered_output=output)
    if waited:
        return findings._replace(refusal=still_held(stop))
    refusal = _spent(stop, credits.timezone)
    if credits.free_routes_stay_open and stop.limit and not findings.free_only:
        return findings._replace(free_only=True, stopped=refusal)
    return findings._replace(refusal=refusal)


def _after_rate_limit(findings: Findings, stop: TooFast) -> Findings:
    kind, name = stop.subject
    why = f"{name!r} is at its rate_limits.{stop.key}; try again in {stop.retry_after:.0f} s"
    refusal = Refusal(
        Code.RATE_LIMITED, why, retry_after=stop.retry_after, limit=f"{kind}:{stop.key}"
    )
    if kind == "user":
        return findings._replace(refusal=refusal)
    earlier = findings.stopped
    sooner = earlier if earlier and (earlier.retry_after or 0) < stop.retry_after else refusal
    return findings._replace(saturated=findings.saturated | {name}, stopped=sooner)


def _whose(stop: NoRoom) -> str:
    kind, name, _ = stop.account
    return {"user": repr(name), "group": f"the group {name!r}"}.get(kind, kind)


def still_held(stop: NoRoom) -> Refusal:
    why = f"calls in flight may use up what {_whose(stop)} has left; try again when they end"
    return Refusal(Code.QUOTA_EXCEEDED, why, retry_after=1.0, limit=str(stop.account.limit))


def _spent(stop: NoRoom, zone: str) -> Refusal:
    period = stop.account.period
    why = f"{_whose(stop)} has a limit of 0; raise {SPANS[period.span]}"
    if stop.limit:
        resets = datetime.fromtimestamp(period.end(zone) / 1000, ZoneInfo(zone))
        spent, total = stop.balance.spent, stop.balance.allowance(stop.limit)
        too_little = ", and the rest is too little for this context" * (spent < total)
        why = (
            f"{_whose(stop)} has spent {format_credits(spent)} of {format_credits(total)} "
            f"credits in {period.name}{too_little}; raise {SPANS[period.span]}, top it up, "
            f"or wait until it resets at {resets:%Y-%m-%d %H:%M} {zone}"
        )
    return Refusal(Code.QUOTA_EXCEEDED, why, limit=str(stop.account.limit))
