"""The snapshot of availability that the breaker publishes and the router reads."""

from collections.abc import Mapping
from enum import IntEnum

from attrs import field, frozen

from .config.routes import split_route

# A probe that reports nothing for this long no longer keeps the next one out.
PROBE_SECONDS = 600.0
_NEVER = float("-inf")


class Passage(IntEnum):
    FREE = 0
    PROBE = 1  # the rest is over, and one call may try
    LAST_RESORT = 2  # resting, but one call may try if it has nowhere else to go
    BARRED = 3


@frozen
class Circuit:
    """Times are on the steady clock."""

    failures: int = 0
    open_until: float | None = None
    barred_until: float = _NEVER  # the wait that the provider itself named
    probe: str | None = None  # the decision id of the call that is trying
    probe_until: float = _NEVER

    def passage(self, now: float) -> Passage:
        if self.open_until is None:
            return Passage.FREE
        if now < self.barred_until or (self.probe is not None and now < self.probe_until):
            return Passage.BARRED
        return Passage.LAST_RESORT if now < self.open_until else Passage.PROBE


@frozen
class Circuits:
    """By route, or by provider for one that is out of funds. Healthy ones have no entry."""

    troubled: Mapping[str, Circuit] = field(factory=dict)

    def guarding(self, route: str) -> dict[str, Circuit]:
        keys = (route, split_route(route)[0])
        return {key: self.troubled[key] for key in keys if key in self.troubled}

    def passage(self, route: str, now: float) -> Passage:
        return max((c.passage(now) for c in self.guarding(route).values()), default=Passage.FREE)

    def retry_after(self, route: str, now: float) -> float:
        """The provider's own wait, or else a moment for the probe in flight to end."""
        named = max((c.barred_until for c in self.guarding(route).values()), default=now)
        return round(named - now, 3) if named > now else 1.0
