"""Prometheus metrics."""

from functools import cache, partial

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram

from ..actors.runtime.events import Subscription
from ..protocol.events import BreakerEvent, DecisionEvent, UsageEvent
from ..protocol.quota.prices import NANOS

_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
_BUCKETS = ("input", "output", "cache_read", "cache_write")


@cache
class _Metrics:
    """One set for each registry, which refuses a second. A later governor goes on counting."""

    def __init__(self, registry: CollectorRegistry) -> None:
        counter = partial(Counter, namespace="governor", registry=registry)
        gauge = partial(Gauge, namespace="governor", registry=registry)
        histogram = partial(Histogram, namespace="governor", registry=registry, buckets=_SECONDS)
        self.refusals = counter("refusals", "Requests refused", ["code"])
        self.attempts = counter("attempts", "Attempts ended", ["route", "state"])
        self.tokens = counter("tokens", "Tokens billed", ["route", "kind"])
        self.credits = counter("credits", "Credits billed", ["route"])
        self.seconds = histogram("attempt_seconds", "Time in the provider", ["route"])
        self.resting = gauge("route_open", "1 while the breaker rests a route", ["route"])
        self.dropped = gauge("events_dropped", "Events that this exporter missed")


async def export(events: Subscription, registry: CollectorRegistry = REGISTRY) -> None:
    metrics = _Metrics(registry)
    metrics.dropped.set_function(lambda: events.dropped)
    with events:
        async for event in events:
            if isinstance(event, DecisionEvent) and event.decision.error_code:
                metrics.refusals.labels(event.decision.error_code).inc()
            elif isinstance(event, BreakerEvent):
                metrics.resting.labels(event.name).set(event.open)
            elif isinstance(event, UsageEvent):
                route, bill = event.decision.route_id, event.bill
                metrics.attempts.labels(route, bill.state).inc()
                metrics.credits.labels(route).inc(bill.credit_nanos / NANOS)
                for kind in _BUCKETS:
                    metrics.tokens.labels(route, kind).inc(getattr(bill.usage, f"{kind}_tokens"))
                if bill.latency_ms is not None:
                    metrics.seconds.labels(route).observe(bill.latency_ms / 1000)
