"""A digest of a config's policy, by which start-up tells that the file has changed.

It is over the meaning, so a comment or an identity setting is no change. It covers only the keys
that differ from their defaults, so a key that a later release adds is no change either.
"""

from collections.abc import Mapping
from typing import Any

import attrs

from .. import codec
from .policy import Policy

_PREFIX = "2:"

# Version 1, in ledgers of schema 2, had no prefix. It covered these keys, set or not.
_RATES = "requests_per_minute tokens_per_minute max_concurrent"
_BUDGETS = "monthly_credits weekly_credits daily_credits"
_VERSION_1 = {
    "Rules": "credits routing auto fallback breaker retention rate_limits everyone groups",
    "Credits": "tokens_per_credit timezone default_monthly_credits default_weekly_credits"
    " default_daily_credits hard_cap default_output_tokens free_routes_stay_open alert_percents"
    " hold_tokens max_wait_ms",
    "Routing": "default credit_first",
    "CreditFirst": "minimum_quality on_no_match",
    "Auto": "confidence_threshold quality_threshold llm_classifier",
    "QualityThreshold": "low medium high",
    "LlmClassifier": "enabled provider model timeout_ms",
    "Fallback": "enabled max_attempts after_partial_output strategy same_route_retries backoff_ms"
    " max_backoff_ms",
    "Breaker": "failure_threshold cooldown_ms max_retry_after_ms out_of_funds_ms",
    "Retention": "usage_days decision_days audit_days session_days",
    "RateLimits": _RATES,
    "Budget": _BUDGETS,
    "Weights": "input output cache_read cache_write",
    "ModelPolicy": "enabled multiplier capabilities quality context_window max_output_tokens"
    " weights rate_limits",
    "UserPolicy": f"{_BUDGETS} allow groups rate_limits",
}


def fingerprint(policy: Policy) -> str:
    return _PREFIX + _digest(policy, {})


def matches(stored: str, policy: Policy) -> bool:
    if stored.startswith(_PREFIX):
        return stored == fingerprint(policy)
    return stored == _digest(policy, {name: keys.split() for name, keys in _VERSION_1.items()})


def _digest(policy: Policy, always: Mapping[str, list[str]]) -> str:
    """`always` has, by class, the keys that count even at their defaults."""
    defaults: dict[type, object] = {}

    def written(value: Any) -> Any:
        kind = type(value)
        if isinstance(value, dict):
            return {name: written(entry) for name, entry in value.items()}
        if not attrs.has(kind):
            return codec.plain(value)
        default = defaults.get(kind) or defaults.setdefault(kind, kind())
        kept = always.get(kind.__name__, ())
        return {
            key.name: written(item)
            for key in attrs.fields(kind)
            if (item := getattr(value, key.name)) != getattr(default, key.name) or key.name in kept
        }

    return codec.digest([written(policy.rules), written(policy.models), written(policy.users)])
