"""Route names: `provider:model`, split at the first colon."""

from collections.abc import Container, Iterable

from ..errors import Code, Refusal
from .schema import suggest


def split_route(route: str) -> tuple[str, str]:
    provider, _, model = route.partition(":")
    return provider, model


def is_within(route: str, reach: Container[str]) -> bool:
    """`reach` has providers, routes or both."""
    return route in reach or split_route(route)[0] in reach


class RouteNames:
    """Turns what a user typed, a route or a bare model id, into one route."""

    def __init__(self, routes: Iterable[str], active: Container[str] | None = None) -> None:
        self._active = active
        self._readings: dict[str, list[str]] = {}
        for route in routes:
            for name in (route, split_route(route)[1]):
                self._readings.setdefault(name, []).append(route)

    def readings(self, name: str) -> list[str]:
        return self._readings.get(name, [])

    def suggestion(self, name: str) -> str:
        return suggest(name, self._readings) or "; add it under `models`"

    def resolve(self, name: str, providers: Container[str] | None = None) -> str | Refusal:
        readings = self.readings(name)
        for within in (self._active, providers):
            if len(readings) > 1 and within is not None:
                readings = [r for r in readings if is_within(r, within)] or readings
        match readings:
            case [route]:
                return route
            case []:
                why = f"no model is named {name!r}{self.suggestion(name)}"
                return Refusal(Code.MODEL_NOT_FOUND, why)
            case routes:
                return Refusal(
                    Code.AMBIGUOUS_MODEL_ROUTE,
                    f"{name!r} could mean {' or '.join(sorted(routes))}; "
                    "name a provider and model that have one reading",
                )
