"""A span and two histograms for each attempt, under the GenAI semantic conventions."""

from opentelemetry import metrics, trace

from ..actors.runtime.events import Subscription
from ..protocol.config.routes import split_route
from ..protocol.events import UsageEvent

# The conventions' own: 1 to 67,108,864 tokens, and 0.01 to 81.92 seconds.
_TOKEN_BUCKETS = [4**power for power in range(14)]
_SECOND_BUCKETS = [2**power / 100 for power in range(14)]


async def export(
    events: Subscription,
    tracer_provider: trace.TracerProvider | None = None,
    meter_provider: metrics.MeterProvider | None = None,
) -> None:
    tracer = trace.get_tracer("llm_governor", tracer_provider=tracer_provider)
    meter = metrics.get_meter("llm_governor", meter_provider=meter_provider)
    tokens = meter.create_histogram(
        "gen_ai.client.token.usage", "{token}", explicit_bucket_boundaries_advisory=_TOKEN_BUCKETS
    )
    duration = meter.create_histogram(
        "gen_ai.client.operation.duration", "s", explicit_bucket_boundaries_advisory=_SECOND_BUCKETS
    )
    with events:
        async for event in events:
            if not isinstance(event, UsageEvent) or event.bill.latency_ms is None:
                continue
            decision, bill, usage = event.decision, event.bill, event.bill.usage
            provider, model = split_route(decision.route_id or "")
            shared = {
                "gen_ai.operation.name": "chat",
                "gen_ai.provider.name": provider,
                "gen_ai.request.model": model,
            }
            if bill.state == "failed":
                shared["error.type"] = bill.error_code or str(bill.http_status or "_OTHER")
            began = decision.created_at * 10**6
            span = tracer.start_span(
                f"chat {model}", kind=trace.SpanKind.CLIENT, attributes=shared, start_time=began
            )
            span.set_attributes(
                {
                    "llm_governor.request_id": decision.request_id,
                    "llm_governor.fallback_index": decision.fallback_index,
                    "llm_governor.credit_nanos": bill.credit_nanos,
                }
            )
            if not bill.usage_missing:
                # In these conventions, the input includes the cache.
                counts = {
                    "input": usage.total_tokens - usage.output_tokens,
                    "output": usage.output_tokens,
                }
                for side, count in counts.items():
                    span.set_attribute(f"gen_ai.usage.{side}_tokens", count)
                    tokens.record(count, {**shared, "gen_ai.token.type": side})
                span.set_attribute("gen_ai.usage.cache_read.input_tokens", usage.cache_read_tokens)
                span.set_attribute(
                    "gen_ai.usage.cache_creation.input_tokens", usage.cache_write_tokens
                )
            if bill.finish_kind:
                span.set_attribute("gen_ai.response.finish_reasons", [bill.finish_kind])
            if bill.state == "failed":
                span.set_status(trace.StatusCode.ERROR)
            span.end(began + event.bill.latency_ms * 10**6)
            duration.record(event.bill.latency_ms / 1000, shared)
