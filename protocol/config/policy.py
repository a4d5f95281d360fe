"""Policy: the settings that live in the ledger and can change while the governor runs."""

from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from difflib import get_close_matches
from typing import Literal, get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from attrs import Factory, astuple, field, frozen

from ..quota.periods import Day
from ..quota.prices import MAX_LIMIT_CREDITS, PPM, TokenWeights, scaled
from ..values import TASK_TYPES, Mode, Strategy
from . import schema
from .routes import split_route
from .schema import Invalid, Place, choice, number, setting, subsection, switch, text, whole

_credits = schema.decimal(0, MAX_LIMIT_CREDITS, 9)
_weight = schema.decimal(0, 1000, 6)
_score = number(0, 100)
_token_count = whole(1, 10**12)
_days = whole(1, 10_000)
_DAY = 86_400

DEFAULT_CAPABILITIES = ("text", "tool_use")


def _timezone(value: object, place: Place) -> str:
    name = text(value, place)
    with suppress(ZoneInfoNotFoundError, ValueError, OSError):
        return ZoneInfo(name).key
    zones = {zone.lower(): zone for zone in available_timezones()}
    if name.lower() not in zones:
        advice = schema.suggest(name, zones.values())
        raise Invalid(f"must be an IANA time zone, such as Europe/Paris{advice}")
    return zones[name.lower()]


def route_name(value: object, place: Place) -> str:
    route = schema.identifier(value, place)
    if not all(part and part == part.strip() for part in split_route(route)):
        raise Invalid("must have the form provider:model")
    return route


def _quality(value: object, place: Place) -> dict[str, float]:
    if not isinstance(value, Mapping):
        return dict.fromkeys(TASK_TYPES, _score(value, place))
    scores = schema.read_keys(dict.fromkeys(TASK_TYPES, _score), value, place)
    return {task: score for task, score in scores.items() if score is not None}


def _capability(value: object, place: Place) -> str:
    """Any label is allowed, but a near miss of one that the filter reads is a typing error."""
    name = schema.identifier(value, place).lower()
    close = get_close_matches(name, ["vision", "tool_use"], n=1, cutoff=0.7)
    if close and close != [name]:
        raise Invalid(f"unknown capability; did you mean {close[0]!r}?")
    return name


def _allow(value: object, place: Place) -> tuple[str, ...] | None:
    if isinstance(value, str) and value.lower() in ("default", "none"):
        return () if value.lower() == "none" else None
    if not isinstance(value, list | tuple):
        raise Invalid('must be a list of routes, "default" for all models, or "none"')
    return schema.list_of(schema.identifier)(value, place) or None


@frozen
class Credits:
    tokens_per_credit: int = setting(whole(1, 10**15), 1_000_000)
    timezone: str = setting(_timezone, "UTC")
    default_monthly_credits: Decimal = setting(_credits, Decimal(100))
    default_weekly_credits: Decimal | None = setting(_credits)
    default_daily_credits: Decimal | None = setting(_credits)
    hard_cap: bool = setting(switch, False)
    default_output_tokens: int = setting(_token_count, 8192)
    free_routes_stay_open: bool = setting(switch, False)
    alert_percents: tuple[int, ...] = setting(schema.list_of(whole(1, 1000)), (80, 100))
    hold_tokens: int = setting(_token_count, 32_768)
    max_wait_ms: int = setting(whole(0, _DAY * 1000), 30_000)
    missing_usage: Literal["estimate", "free"] = setting(choice("estimate", "free"), "estimate")


@frozen
class Budget:
    monthly_credits: Decimal | None = setting(_credits)
    weekly_credits: Decimal | None = setting(_credits)
    daily_credits: Decimal | None = setting(_credits)


def _groups(value: object, place: Place) -> dict[str, Budget]:
    found = schema.table(schema.identifier, schema.section(Budget))(value, place)
    return {name: budget for name, budget in found.items() if budget != Budget()}


@frozen
class RateLimits:
    requests_per_minute: int | None = setting(_token_count)
    tokens_per_minute: int | None = setting(_token_count)
    max_concurrent: int | None = setting(_token_count)

    @property
    def any(self) -> bool:
        return bool(self.requests_per_minute or self.tokens_per_minute or self.max_concurrent)

    def over(self, defaults: "RateLimits") -> "RateLimits":
        if not self.any:
            return defaults
        pairs = zip(astuple(self), astuple(defaults), strict=True)
        return RateLimits(*(own or default for own, default in pairs))


@frozen
class Weights:
    input: Decimal = setting(_weight, Decimal(1))
    output: Decimal = setting(_weight, Decimal(1))
    cache_read: Decimal = setting(_weight, Decimal(1))
    cache_write: Decimal = setting(_weight, Decimal(1))

    @property
    def ppm(self) -> TokenWeights:
        return TokenWeights(*(scaled(weight, PPM) for weight in astuple(self)))


@frozen
class CreditFirst:
    minimum_quality: float = setting(_score, 0)
    on_no_match: Literal["none", "quality_first"] = setting(choice("none", "quality_first"), "none")


@frozen
class Routing:
    default: Mode = setting(choice(*get_args(Mode)), "manual")
    credit_first: CreditFirst = subsection(CreditFirst)


@frozen
class QualityThreshold:
    low: float = setting(_score, 75)
    medium: float = setting(_score, 85)
    high: float = setting(_score, 92)


@frozen
class LlmClassifier:
    enabled: bool = setting(switch, False)
    provider: str = setting(text, "")
    model: str = setting(text, "")
    timeout_ms: int = setting(whole(1, 600_000), 10_000)

    @property
    def route(self) -> str:
        return f"{self.provider}:{self.model}"


@frozen
class Auto:
    confidence_threshold: float = setting(number(0, 1), 0.7)
    quality_threshold: QualityThreshold = subsection(QualityThreshold)
    llm_classifier: LlmClassifier = subsection(LlmClassifier)


@frozen
class Fallback:
    enabled: bool | None = setting(switch)
    max_attempts: int = setting(whole(1, 100), 2)
    after_partial_output: bool = setting(switch, False)
    strategy: Literal[Strategy, "auto"] = setting(
        choice(*get_args(Strategy), "auto"), "quality_first"
    )
    same_route_retries: int = setting(whole(0, 99), 0)
    backoff_ms: int = setting(whole(0, 600_000), 250)
    max_backoff_ms: int = setting(whole(0, 600_000), 8_000)
    on_context_overflow: bool = setting(switch, False)

    def applies_to(self, mode: Mode) -> bool:
        """Whether a request in this mode may go on to another route."""
        return mode != "manual" if self.enabled is None else self.enabled


@frozen
class Timeouts:
    """0 is no limit. Unset, a model's are the general ones."""

    first_output_ms: int | None = setting(whole(0, _DAY * 1000))
    idle_ms: int | None = setting(whole(0, _DAY * 1000))


@frozen
class Parameters:
    """What a model's server does not take, beyond what the governor knows or learns."""

    drop: tuple[str, ...] = setting(schema.list_of(schema.identifier), ())
    rename: Mapping[str, str] = setting(
        schema.table(schema.identifier, schema.identifier), Factory(dict)
    )


@frozen
class Breaker:
    failure_threshold: int = setting(whole(1, 10**9), 5)
    cooldown_ms: int = setting(whole(1, _DAY * 1000), 30_000)
    max_retry_after_ms: int = setting(whole(1, _DAY * 1000), 600_000)
    out_of_funds_ms: int = setting(whole(1, _DAY * 1000), 300_000)


@frozen
class Retention:
    """Days to keep each kind of record. Unset keeps it for ever."""

    usage_days: int | None = setting(_days)
    decision_days: int | None = setting(_days)
    audit_days: int | None = setting(_days)
    session_days: int | None = setting(_days)


@frozen
class Rules:
    """The sections that hold for every model and user."""

    credits: Credits = subsection(Credits)
    routing: Routing = subsection(Routing)
    auto: Auto = subsection(Auto)
    fallback: Fallback = subsection(Fallback)
    breaker: Breaker = subsection(Breaker)
    timeouts: Timeouts = subsection(Timeouts)
    retention: Retention = subsection(Retention)
    rate_limits: RateLimits = subsection(RateLimits)  # for each user
    everyone: Budget = subsection(Budget)
    groups: Mapping[str, Budget] = field(factory=dict, metadata={"reader": _groups})

    def check(self, place: Place) -> None:
        """Note the problems that lie between keys."""
        tiers, llm = self.auto.quality_threshold, self.auto.llm_classifier
        if not tiers.low <= tiers.medium <= tiers.high:
            place.at("auto.quality_threshold").note("must not fall from low to medium to high")
        if llm.enabled and not (llm.provider and llm.model):
            place.at("auto.llm_classifier").note("needs a provider and a model when it is enabled")
        elif llm.enabled:
            place.at("auto.llm_classifier").read(route_name, llm.route)


@frozen
class ModelPolicy:
    enabled: bool = setting(switch, True)
    multiplier: Decimal = setting(schema.decimal(0, 10**6, 6), Decimal(1))
    capabilities: tuple[str, ...] | None = setting(schema.list_of(_capability))
    quality: Mapping[str, float] = field(factory=dict, metadata={"reader": _quality})
    context_window: int | None = setting(_token_count)
    max_output_tokens: int | None = setting(_token_count)
    weights: Weights = setting(schema.section(Weights), Weights())
    rate_limits: RateLimits = setting(schema.section(RateLimits), RateLimits())
    same_as: str | None = setting(route_name)  # the route whose model this is, under another name
    timeouts: Timeouts = setting(schema.section(Timeouts), Timeouts())
    parameters: Parameters = setting(schema.section(Parameters), Parameters())

    @property
    def ppm(self) -> int:
        return scaled(self.multiplier, PPM)


@frozen
class UserPolicy(Budget):
    allow: tuple[str, ...] | None = setting(_allow)  # None is every model, and () is none
    groups: tuple[str, ...] = setting(schema.list_of(schema.identifier), ())
    rate_limits: RateLimits = setting(schema.section(RateLimits), RateLimits())


_ANY_USER = UserPolicy()


@frozen(eq=False, kw_only=True)
class Policy:
    """One revision, as an immutable snapshot."""

    revision: int = 0
    stamp: int = 0  # random, since a restored ledger can reach the same revision by other changes
    rules: Rules = field(factory=Rules)
    models: Mapping[str, ModelPolicy] = field(factory=dict)
    users: Mapping[str, UserPolicy] = field(factory=dict, repr=False)
    hmac_key: bytes = field(default=b"", repr=False)  # of the classifier's cache

    def user(self, user_id: str) -> UserPolicy:
        return self.users.get(user_id, _ANY_USER)

    def day(self, moment: int) -> str:
        """The ISO date of these epoch milliseconds, in the policy's zone."""
        return Day.around(moment, self.rules.credits.timezone).name
