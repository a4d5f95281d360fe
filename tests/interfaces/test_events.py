import anyio
import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.semconv._incubating.metrics import gen_ai_metrics
from prometheus_client import CollectorRegistry, generate_latest
from support import call, outcome

from llm_governor import BreakerEvent, DecisionEvent, ProviderError, Usage, UsageEvent
from llm_governor.telemetry import opentelemetry, prometheus

pytestmark = pytest.mark.anyio


async def story(governor):
    session = await governor.session("s")
    await call(session, fail={"p:a": ProviderError(429, retry_after=9)}, usage=Usage(900, 30, 70))
    await outcome(session, model="nope")


async def test_a_subscriber_hears_it_all_and_a_slow_one_slows_nothing(world):
    async with world.open() as governor:
        events, slow = governor.subscribe(), governor.subscribe(buffer=1)
        await story(governor)
    with events, slow:
        heard = [event async for event in events]
    assert BreakerEvent("p:a", open=True) in heard
    kinds = [type(event) for event in heard if not isinstance(event, BreakerEvent)]
    assert kinds == [DecisionEvent, UsageEvent, DecisionEvent, UsageEvent, DecisionEvent]
    assert (events.dropped, slow.dropped) == (0, 5)


async def test_the_exporters(world):
    spans, reader, registry = InMemorySpanExporter(), InMemoryMetricReader(), CollectorRegistry()
    tracers = TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(spans))
    async with anyio.create_task_group() as tasks, world.open() as governor:
        tasks.start_soon(
            opentelemetry.export, governor.subscribe(), tracers, MeterProvider([reader])
        )
        tasks.start_soon(prometheus.export, governor.subscribe(), registry)
        await story(governor)
    failed, served = spans.get_finished_spans()
    assert (failed.attributes["error.type"], served.name) == ("429", "chat b")
    assert served.attributes["gen_ai.usage.input_tokens"] == 970
    conventional = {
        *map(str, vars(gen_ai_attributes).values()),
        *map(str, vars(gen_ai_metrics).values()),
    }
    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    names = [*served.attributes, *(metric.name for metric in scope.metrics)]
    assert {name for name in names if name.startswith("gen_ai")} <= conventional
    for line in (
        'governor_credits_total{route="q:b"} 1.0',
        'governor_refusals_total{code="MODEL_NOT_FOUND"} 1.0',
        'governor_route_open{route="p:a"} 1.0',
    ):
        assert line in generate_latest(registry).decode()


async def test_a_later_governor_goes_on_counting_in_the_same_registry(world):
    registry = CollectorRegistry()
    for _ in range(2):
        async with anyio.create_task_group() as tasks, world.open() as governor:
            tasks.start_soon(prometheus.export, governor.subscribe(), registry)
            await call(await governor.session("s"))
    assert registry.get_sample_value("governor_credits_total", {"route": "p:a"}) == 2
