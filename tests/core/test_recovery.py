from itertools import pairwise

import anyio
import pytest
import trio
from support import MODELS, Flight, call, outcome, reasons, refused

from llm_governor import ProviderError, Usage

each_backend = pytest.mark.anyio
DOWN = ProviderError(503)
THREE = {**MODELS, "r:c": {"quality": 80}}


@each_backend
@pytest.mark.parametrize(
    "error",
    [
        *(ProviderError(status) for status in (402, 408, 429, 500, 529)),
        ProviderError(code="empty_response"),
        TimeoutError(),
        ConnectionResetError(),
    ],
    ids=repr,
)
async def test_a_transient_failure_falls_back(world, error):
    async with world.open() as governor:
        attempt = await call(await governor.session("s"), fail={"p:a": error})
    assert (attempt.route, attempt.index) == ("q:b", 1)
    assert reasons(attempt.decision) == {"p:a": "excluded_in_request"}
    assert [(row["request_id"], row["state"]) for row in world.usage()] == [
        (attempt.request_id, "failed"),
        (attempt.request_id, "completed"),
    ]


@each_backend
@pytest.mark.parametrize(
    "error",
    [
        *(ProviderError(status) for status in (400, 401, 403)),
        ProviderError(404, body="No such file"),
        ProviderError(500, code="context_length_exceeded"),
        ProviderError(code="content_filter"),
        ProviderError(code="never_seen"),
        ValueError(),
    ],
    ids=repr,
)
async def test_any_other_failure_propagates_as_it_is(world, error):
    async with world.open() as governor:
        with pytest.raises(type(error)) as caught:
            await call(await governor.session("s"), fail={"p:a": error})
    assert caught.value is error
    assert len(world.decisions()) == 1


@each_backend
@pytest.mark.parametrize(("most", "calls"), [(1, 1), (2, 2), (9, 3)])
async def test_attempts_or_candidates_run_out(world, most, calls):
    tried, fail = [], dict.fromkeys(THREE, ProviderError(502, code="bad_gateway"))
    async with world.open(models=THREE, fallback={"max_attempts": most}) as governor:
        with refused("FALLBACK_EXHAUSTED", "502.*bad_gateway") as caught:
            await call(await governor.session("s"), fail=fail, tried=tried)
    assert tried == list(THREE)[:calls]
    assert caught.value.__context__ is None
    assert world.decisions()[-1]["error_code"] == "FALLBACK_EXHAUSTED"


@each_backend
@pytest.mark.parametrize(
    ("enabled", "model", "falls_back"),
    [(None, "p:a", False), (True, "p:a", True), (False, "auto", False), (None, "auto", True)],
)
async def test_who_may_fall_back(world, enabled, model, falls_back):
    async with world.open(fallback={"enabled": enabled}) as governor:
        session = await governor.session("s")
        if falls_back:
            assert await outcome(session, model=model, fail={"p:a": DOWN}) == "q:b"
        else:
            with pytest.raises(ProviderError):
                await call(session, model=model, fail={"p:a": DOWN})


@each_backend
@pytest.mark.parametrize(("allowed", "expected"), [(False, ["p:a"]), (True, ["p:a", "q:b"])])
async def test_a_failure_after_output(world, allowed, expected):
    async def stream():
        async for attempt in session.request("hello"):
            async with attempt:
                attempt.output("half an ans")
                if attempt.index == 0:
                    raise DOWN
                attempt.report(Usage(1, 5))

    async with world.open(fallback={"after_partial_output": allowed}) as governor:
        session = await governor.session("s")
        if allowed:
            await stream()
        else:
            with refused("PARTIAL_OUTPUT_NOT_RETRYABLE"):
                await stream()
    assert [row["route_id"] for row in world.usage()] == expected


@each_backend
async def test_a_fallback_passes_the_whole_filter_again(world):
    models = {"p:a": {"multiplier": 0, "quality": 95}, "q:b": {"multiplier": 5, "quality": 90}}
    users = {"narrow": {"allow": ["p:a"]}, "poor": {"monthly_credits": 5}}
    async with world.open(models=models, users=users) as g, anyio.create_task_group() as tasks:
        narrow, poor = await g.session("n", user="narrow"), await g.session("p", user="poor")
        assert await outcome(narrow, fail={"p:a": DOWN}) == "FALLBACK_EXHAUSTED"
        assert reasons(narrow.last_decision)["q:b"] == "access_denied"

        flight = await tasks.start(Flight(poor).run)
        await call(poor, model="q:b")
        assert await flight.end(DOWN) == "QUOTA_EXCEEDED"
        assert flight.routes == ["p:a"]
        assert reasons(poor.last_decision)["q:b"] == "quota_exceeded"


@each_backend
async def test_a_request_keeps_its_prices_but_obeys_the_newest_access(world):
    async with world.open(models=THREE) as governor, anyio.create_task_group() as tasks:
        flight = await tasks.start(Flight(await governor.session("s")).run)
        await governor.admin.update_model("q:b", enabled=False)
        await governor.admin.update_model("r:c", multiplier=9)
        assert await flight.end(DOWN) == "r:c"
    assert world.spent() == 1
    assert [decision["config_revision"] for decision in world.decisions()] == [1, 1]


@pytest.mark.trio
@pytest.mark.parametrize("model", ["auto", "p:a"])
async def test_the_same_route_is_retried_with_back_off(world, autojump_clock, model):
    fallback = {"enabled": True, "same_route_retries": 2, "max_attempts": 4, "backoff_ms": 1000}
    routes, times = [], []
    async with world.open(fallback=fallback) as governor:
        async for attempt in (await governor.session("s")).request("hello", model=model):
            async with attempt:
                routes.append(attempt.route)
                times.append(trio.current_time())
                if attempt.route == "p:a":
                    raise DOWN
    assert routes == ["p:a", "p:a", "p:a", "q:b"]
    # The mock clock also moves a little while the ledger commits.
    waits = [later - earlier for earlier, later in pairwise(times)]
    assert waits[2] < 0.5 <= waits[0] < 1.5
    assert 1 <= waits[1] < 2.5
