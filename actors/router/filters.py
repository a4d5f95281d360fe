"""The one filter that every mode, and every fallback, passes through."""

from typing import NamedTuple

from ...protocol.config.policy import DEFAULT_CAPABILITIES, ModelPolicy
from ...protocol.config.routes import RouteNames, is_within
from ...protocol.decision import Reason


class Needs(NamedTuple):
    """All that the filter knows about an attempt. Equal needs give equal results."""

    allow: tuple[str, ...] | None
    providers: frozenset[str] | None
    images: bool
    tools: bool
    context_tokens: int
    excluded: frozenset[str]
    open_routes: frozenset[str]
    saturated: frozenset[str]
    over_quota: bool
    free_only: bool
    window_above: int | None


def allowed_routes(allow: tuple[str, ...] | None, names: RouteNames) -> set[str] | None:
    """An entry that is a route means that route. A bare model id counts if it has one reading."""
    if allow is None:
        return None
    routes = set()
    for entry in allow:
        route = names.resolve(entry) if names.readings(entry) else entry
        routes.add(route if isinstance(route, str) else entry)
    return routes


def exclusion(
    route: str, model: ModelPolicy | None, needs: Needs, allowed: set[str] | None
) -> Reason | None:
    """The first reason why the route cannot serve. No `model`: it is gone or inactive."""
    reachable = needs.providers is None or is_within(route, needs.providers)
    if model is None or not reachable:
        return "not_active_provider"
    if not model.enabled:
        return "disabled"
    if allowed is not None and route not in allowed:
        return "access_denied"
    able = DEFAULT_CAPABILITIES if model.capabilities is None else model.capabilities
    if (needs.images and "vision" not in able) or (needs.tools and "tool_use" not in able):
        return "capability_not_supported"
    if model.context_window is not None and needs.context_tokens > model.context_window:
        return "context_too_small"
    if needs.window_above is not None and (model.context_window or 0) <= needs.window_above:
        return "context_too_small"
    if route in needs.excluded:
        return "excluded_in_request"
    if route in needs.open_routes:
        return "circuit_open"
    if route in needs.saturated:
        return "rate_limited"
    return "quota_exceeded" if needs.over_quota or (needs.free_only and model.multiplier) else None
