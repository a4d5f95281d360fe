"""Prometheus metrics."""

from functools import partial

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram

from ..actors.events import Subscription
from ..protocol.credits import NANOS
from ..protocol.events import BreakerEvent, DecisionEvent, UsageEvent

_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
_BUCKETS = ("input", "output", "cache_read", "cache_write")


async def export(events: Subscription, registry: CollectorRegistry = REGISTRY) -> None:
    counter = partial(Counter, namespace="governor", registry=registry)
    gauge = partial(Gauge, namespace="governor", registry=registry)
    histogram = partial(Histogram, namespace="governor", registry=registry)
    refusals = counter("refusals", "Requests refused", ["code"])
    attempts = counter("attempts", "Attempts ended", ["route", "state"])
    tokens = counter("tokens", "Tokens billed", ["route", "kind"])
    credits = counter("credits", "Credits billed", ["route"])
    seconds = histogram("attempt_seconds", "Time in the provider", ["route"], buckets=_SECONDS)
    resting = gauge("route_open", "1 while the breaker rests a route", ["route"])
    gauge("events_dropped", "Events that this exporter missed").set_function(lambda: events.dropped)
    with events:
        async for event in events:
            if isinstance(event, DecisionEvent) and event.decision.error_code:
                refusals.labels(event.decision.error_code).inc()
            elif isinstance(event, BreakerEvent):
                resting.labels(event.name).set(event.open)
            elif isinstance(event, UsageEvent):
                route, bill = event.decision.route_id, event.bill
                attempts.labels(route, bill.state).inc()
                credits.labels(route).inc(bill.credit_nanos / NANOS)
                for kind in _BUCKETS:
                    tokens.labels(route, kind).inc(getattr(bill.usage, f"{kind}_tokens"))
                if bill.latency_ms is not None:
                    seconds.labels(route).observe(bill.latency_ms / 1000)
