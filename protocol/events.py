"""What a subscriber is told. Decisions and usage are told once they are durable."""

from attrs import frozen

from .decision import Decision
from .quota.tally import Alert
from .records import Bill


@frozen
class DecisionEvent:
    """A decision has been stored."""

    decision: Decision


@frozen
class UsageEvent:
    """An attempt's charge has been stored."""

    decision: Decision
    bill: Bill


@frozen
class BreakerEvent:
    """A route has started to rest, if `open`, or has ended its rest."""

    name: str  # a route, or a provider that is out of funds
    open: bool


Event = DecisionEvent | UsageEvent | BreakerEvent | Alert
