"""How long an attempt may be silent."""

from typing import NamedTuple

from ..protocol.config.policy import Policy, Timeouts
from ..protocol.decision import Decision
from ..protocol.values import CONVERSATION

# Long enough for a reasoning model, and half of the SDKs' own limit.
_DEFAULT_SECONDS = 300.0
_UNSET = Timeouts()


class TimeLimits(NamedTuple):
    """Seconds, or None for no limit of the governor's."""

    first_output: float | None = None
    """From the call to its first output, or to the whole of a reply that is not streamed."""
    idle: float | None = None
    """Between two events of a stream, after that."""


def time_limits(decision: Decision, policy: Policy, *, tries: int | None) -> TimeLimits:
    """Unless the policy sets one, a call is given up only if another route can take over.

    `tries` counts this attempt. None asks only for what the policy sets.
    """
    model, rules = policy.models.get(decision.route_id or ""), policy.rules
    own, general = model.timeouts if model else _UNSET, rules.timeouts
    can_hand_over = (
        len(decision.candidates) > 1
        and tries is not None
        and tries < rules.fallback.max_attempts
        and rules.fallback.applies_to(decision.routing_mode)
        and decision.usage_kind == CONVERSATION
    )

    def seconds(own: int | None, general: int | None, has_default: bool) -> float | None:
        milliseconds = general if own is None else own
        if milliseconds is None:
            return _DEFAULT_SECONDS if has_default else None
        return milliseconds / 1000 or None

    return TimeLimits(
        seconds(own.first_output_ms, general.first_output_ms, can_hand_over),
        seconds(
            own.idle_ms, general.idle_ms, can_hand_over and rules.fallback.after_partial_output
        ),
    )
