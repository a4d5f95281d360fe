"""What follows when a limit stops an attempt: another try on other terms, or a refusal."""

from datetime import datetime
from zoneinfo import ZoneInfo

from ...protocol.errors import Code, Refusal
from ...protocol.messages import Admit, Proposal
from ...protocol.quota.limits import SPANS, label, reset_time, span_of
from ...protocol.quota.prices import format_credits
from ...protocol.quota.tally import NoRoom, TooFast
from .holds import affordable_output


def _whose(stop: NoRoom) -> str:
    kind, name, _ = stop.account
    return {"user": repr(name), "group": f"the group {name!r}"}.get(kind, kind)


def still_held(stop: NoRoom) -> Refusal:
    why = f"calls in flight may use up what {_whose(stop)} has left; try again when they end"
    return Refusal(Code.QUOTA_EXCEEDED, why, 1.0, label(stop.account))


def _spent(proposal: Proposal, stop: NoRoom) -> Refusal:
    period, zone = stop.account[2], proposal.policy.rules.credits.timezone
    if not stop.limit:
        why = f"{_whose(stop)} has a limit of 0; raise {SPANS[span_of(period)]}"
        return Refusal(Code.QUOTA_EXCEEDED, why, None, label(stop.account))
    resets = datetime.fromtimestamp(reset_time(period, zone) / 1000, ZoneInfo(zone))
    total = stop.balance.allowance(stop.limit)
    too_little = ", and the rest is too little for this context" * (stop.balance.spent < total)
    why = (
        f"{_whose(stop)} has spent {format_credits(stop.balance.spent)} of {format_credits(total)} "
        f"credits in {period}{too_little}; raise {SPANS[span_of(period)]}, top it up, "
        f"or wait until it resets at {resets:%Y-%m-%d %H:%M} {zone}"
    )
    return Refusal(Code.QUOTA_EXCEEDED, why, None, label(stop.account))


def lowered(proposal: Proposal, stop: NoRoom) -> Admit | None:
    """Under a hard cap: the same request with the output limit that fits, if any does."""
    if not (proposal.policy.rules.credits.hard_cap and stop.limit):
        return None
    output = affordable_output(proposal.decision, stop.balance.left(stop.limit) - stop.balance.held)
    return proposal.again(max_output_tokens=output) if output > 0 else None


def get_round(proposal: Proposal, stop: NoRoom | TooFast) -> Admit | Refusal:
    admit = proposal.admit
    if isinstance(stop, TooFast):
        kind, name = stop.owner
        why = f"{name!r} is at its rate_limits.{stop.key}; try again in {stop.retry_after:.0f} s"
        refusal = Refusal(Code.RATE_LIMITED, why, stop.retry_after, f"{kind}:{stop.key}")
        if kind == "user":
            return refusal
        earlier = admit.stopped
        sooner = earlier if earlier and (earlier.retry_after or 0) < stop.retry_after else refusal
        return proposal.again(saturated=admit.saturated | {name}, stopped=sooner)
    if again := lowered(proposal, stop):
        return again
    refusal = _spent(proposal, stop)
    if proposal.policy.rules.credits.free_routes_stay_open and stop.limit and not admit.free_only:
        return proposal.again(free_only=True, stopped=refusal)
    return refusal
