"""What a subscriber is told. Decisions and usage are told once they are durable."""

from attrs import frozen

from .decision import Decision
from .quota.tally import Alert
from .records import Bill


@frozen
class DecisionEvent:
    decision: Decision


@frozen
class UsageEvent:
    decision: Decision
    bill: Bill


@frozen
class BreakerEvent:
    name: str  # a route, or a provider that is out of funds
    open: bool


Event = DecisionEvent | UsageEvent | BreakerEvent | Alert
