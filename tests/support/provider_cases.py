"""Ways in which real providers answer, each with what must come of it under every adapter.

Route `p:a` is the best, and answers as the case says. `q:b` is healthy.
"""

import json

from attrs import field, frozen

from llm_governor.simulator import Reply

OPENAI, ANTHROPIC = ("chat", "responses"), ("anthropic",)


@frozen(kw_only=True)
class Case:
    reply: object
    protocols: tuple = (*OPENAI, *ANTHROPIC)
    streamed: bool = False
    policy: dict = field(factory=dict)
    limit: int | None = None
    calls: str = "a"  # the models that are called, in order
    then: str | None = None  # and those of a second request
    error: object = None  # a code, or True for the harness's own
    tokens: tuple | None = None  # of the first row: input, output, cache read, cache write
    row: dict = field(factory=dict)  # more of that row
    sent: dict = field(factory=dict)  # in the last body; None for a key that it must not have
    adapted: str = ""  # among the last row's adaptations


def events(*documents):
    lines = (each if isinstance(each, str) else json.dumps(each) for each in documents)
    return Reply(body="".join(f"data: {line}\n\n" for line in lines))


def chunk(delta=None, finish=None, **more):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    known = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "a"}
    return {**known, "choices": choices, **more}


def completion(content, finish, **more):
    message = {"role": "assistant", "content": content}
    choices = [{"index": 0, "message": message, "finish_reason": finish}]
    known = {"id": "1", "object": "chat.completion", "created": 1, "model": "a"}
    return Reply(body=json.dumps({**known, "choices": choices, **more}))


def counts(prompt, output, **more):
    total = prompt + output
    return {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": total, **more}


def error(http_status, **fields):
    return Reply(status=http_status, body=json.dumps({"type": "error", "error": fields}))


def rejecting(key, failure):
    return lambda body: failure if key in body else Reply()


def chat(**fields):
    return Case(protocols=("chat",), **fields)


SAYS = chunk({"role": "assistant", "content": "tok "})
STOPS = chunk({}, "stop")
FREE = (0, 0, 0, 0)
HARD_CAP = {"credits": {"hard_cap": True, "default_output_tokens": 1000}}
COMPACTED = {"input_tokens": 4000, "output_tokens": 500}
COMPACTED["iterations"] = [
    {"type": "compaction", "input_tokens": 150_000, "output_tokens": 3000},
    {"type": "message", **COMPACTED},
]
for each in COMPACTED["iterations"]:
    each |= {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
BOTH_WAYS = {"prompt_tokens_details": {"cached_tokens": 2161, "cache_write_tokens": 2161}}
NEWER_KEY = error(
    400,
    message="Unsupported parameter: 'max_tokens' is not supported with this model. "
    "Use 'max_completion_tokens' instead.",
    param="max_tokens",
    code="unsupported_parameter",
)


def first_model(**keys):
    return {"models": {"p:a": {"quality": 95, **keys}, "q:b": {"quality": 90}}}


BILLING = {
    "dropped after output": Case(
        reply=Reply(output_tokens=300, fault="drop", fault_after=299),
        streamed=True,
        error="PARTIAL_OUTPUT_NOT_RETRYABLE",
        row={"estimated": 1, "output_tokens": 299},
    ),
    "no usage is free if the policy says so": Case(
        reply=Reply(usage=False),
        protocols=OPENAI,
        policy={"credits": {"missing_usage": "free"}},
        tokens=FREE,
        row={"usage_missing": 1},
    ),
    "compaction": Case(
        reply=Reply(usage=COMPACTED), protocols=ANTHROPIC, tokens=(154_000, 3500, 0, 0)
    ),
    "usage in x_groq": chat(
        reply=events(SAYS, {**STOPS, "x_groq": {"usage": counts(90, 7)}}, "[DONE]"),
        streamed=True,
        tokens=(90, 7, 0, 0),
    ),
    "usage beside an error": chat(
        reply=events(SAYS, {"error": {"code": 502, "message": "gone"}, "usage": counts(90, 7)}),
        streamed=True,
        error="PARTIAL_OUTPUT_NOT_RETRYABLE",
        tokens=(90, 7, 0, 0),
    ),
    "num_cached_tokens": chat(
        reply=Reply(usage=counts(100, 20, num_cached_tokens=60)), tokens=(40, 20, 60, 0)
    ),
    "read and written": chat(
        reply=Reply(usage=counts(2168, 20, **BOTH_WAYS)), tokens=(7, 20, 2161, 0)
    ),
    "a float": chat(reply=Reply(usage=counts(50_000.0, 20)), tokens=(50_000, 20, 0, 0)),
    "a negative detail": chat(
        reply=Reply(usage=counts(50, 20, completion_tokens_details={"reasoning_tokens": -1})),
        tokens=(50, 20, 0, 0),
    ),
    "reasoning beside the output": chat(
        reply=Reply(usage={**counts(50, 20), "total_tokens": 80}), tokens=(50, 30, 0, 0)
    ),
    "all zeros": chat(reply=Reply(usage=counts(0, 0)), tokens=FREE, row={"usage_missing": 0}),
    "running totals": chat(
        reply=events(
            *({**SAYS, "usage": counts(10_000, 10 * n)} for n in range(1, 20)),
            {**STOPS, "usage": counts(10_000, 200)},
            "[DONE]",
        ),
        streamed=True,
        tokens=(10_000, 200, 0, 0),
    ),
}

FAILURES = {
    "retired": Case(
        reply=error(404, type="not_found_error", message="model: a"), calls="ab", then="b"
    ),
    "no credit": Case(
        reply=error(400, type="invalid_request_error", message="Your credit balance is too low."),
        calls="ab",
        then="b",
    ),
    "spending limit": Case(
        reply=error(
            429, type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"}
        ),
        protocols=ANTHROPIC,
        policy={"fallback": {"same_route_retries": 1}},
        calls="ab",
        then="b",
    ),
    "no credits, as a 403": chat(
        reply=Reply(status=403, body=json.dumps({"error": "Your team doesn't have any credits"})),
        calls="ab",
        then="b",
    ),
    "no funds, in a stream": Case(
        reply=Reply(fault="error", code="insufficient_quota"),
        protocols=OPENAI,
        streamed=True,
        calls="ab",
        then="b",
    ),
    "no capacity": chat(reply=error(498, code="capacity_exceeded"), calls="ab"),
    "out of resources": chat(
        reply=completion("half", "insufficient_system_resource", usage=counts(9, 1)),
        calls="ab",
        tokens=(9, 1, 0, 0),
    ),
    "only keep-alive lines": Case(reply=Reply(body="\n\n\n"), calls="ab", tokens=FREE),
    "a 502 inside a 200": chat(
        reply=Reply(body=json.dumps({"error": {"code": 502, "message": "gone"}})),
        calls="ab",
        row={"http_status": 502},
    ),
    "a 400 inside a 200": chat(
        reply=Reply(body=json.dumps({"error": {"code": 400, "message": "bad"}})),
        error=True,
        row={"http_status": 400},
    ),
    "no finish reason": chat(
        reply=events(SAYS, chunk(usage=counts(9, 1)), "[DONE]"),
        streamed=True,
        tokens=(9, 1, 0, 0),
        row={"state": "completed"},
    ),
    "a safety refusal": chat(
        reply=events(chunk({"refusal": "No."}), STOPS, chunk(usage=counts(9, 1)), "[DONE]"),
        streamed=True,
        tokens=(9, 1, 0, 0),
    ),
    "the caller's words, quoted": Case(
        reply=error(400, message="messages.0.content.0: Input tag 'insufficient balance' found"),
        error=True,
    ),
    "one 500 on the only route": Case(
        reply=[Reply(status=500), Reply()],
        policy={"models": {"p:a": {"quality": 95}}, "fallback": {"backoff_ms": 1}},
        calls="aa",
    ),
    **{
        f"silence{', streamed' * streamed}": Case(
            reply=Reply(fault="hang"),
            streamed=streamed,
            policy={
                **first_model(timeouts={"first_output_ms": 300}),
                "breaker": {"failure_threshold": 1},
            },
            calls="ab",
            then="b",
            row={"error_code": "timeout"},
        )
        for streamed in (False, True)
    },
    "silence after output": Case(
        reply=Reply(fault="hang", fault_after=10),
        streamed=True,
        policy={"timeouts": {"idle_ms": 300}},
        error="PARTIAL_OUTPUT_NOT_RETRYABLE",
        row={"error_code": "timeout", "estimated": 1},
    ),
}

REQUESTS = {
    "a reasoning model, by same_as": chat(
        reply=rejecting("max_tokens", NEWER_KEY),
        policy={**HARD_CAP, **first_model(same_as="openai:o3")},
        sent={"max_completion_tokens": 1000, "max_tokens": None},
    ),
    "a reasoning model, by its error": chat(
        reply=rejecting("max_tokens", NEWER_KEY),
        policy=HARD_CAP,
        calls="aa",
        then="a",
        sent={"max_completion_tokens": 1000, "max_tokens": None},
    ),
    "a server that ignores the newer key": chat(
        reply=Reply(), policy=HARD_CAP, sent={"max_tokens": 1000, "max_completion_tokens": None}
    ),
    "a server that rejects stream_options": chat(
        reply=rejecting("stream_options", error(422, message="Unknown field: stream_options")),
        streamed=True,
        calls="aa",
        then="a",
        sent={"stream_options": None},
        adapted="stream_options:dropped",
    ),
    "a limit above the model's": Case(
        reply=lambda body: (
            error(400, message="max_tokens: 900 > 500, which is the maximum allowed")
            if body["max_tokens"] > 500
            else Reply()
        ),
        protocols=ANTHROPIC,
        limit=900,
        calls="aa",
        sent={"max_tokens": 500},
        adapted="max_tokens:lowered",
    ),
    "a parameter that cannot be changed": Case(
        reply=error(400, message="Unsupported parameter: 'messages'", param="messages"), calls="ab"
    ),
    "an overflow": Case(reply=error(400, message="prompt is too long: 9 > 8"), error=True),
    "an overflow, with a larger window at hand": Case(
        reply=error(400, message="prompt is too long: 9 > 8"),
        policy={
            "models": {
                "p:a": {"quality": 95, "context_window": 8000},
                "q:b": {"quality": 90, "context_window": 9000},
            },
            "fallback": {"on_context_overflow": True},
        },
        calls="ab",
    ),
}

CASES = BILLING | FAILURES | REQUESTS
