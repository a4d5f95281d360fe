import json

import anyio
import pytest
from support import both_databases, call, outcome, together

from llm_governor import Harness, Prompt, ProviderError, Usage

pytestmark = [pytest.mark.anyio, both_databases]

UNCLEAR = "Zażółć gęślą jaźń"
EASY = json.dumps({"task_type": "writing", "complexity": "low", "confidence": 0.9})
SECTIONS = {
    "models": {"p:best": {"quality": 99}, "p:cheap": {"quality": 80, "multiplier": 0.2}},
    "auto": {
        "llm_classifier": {"enabled": True, "provider": "p", "model": "judge", "timeout_ms": 500}
    },
}


class Judge:
    def __init__(self, answer=EASY):
        self.answer, self.calls, self.gate = answer, [], None

    async def complete(self, attempt, call):
        self.calls.append((attempt.route, attempt.max_output_tokens, call.temperature, call.text))
        attempt.report(Usage(890, 10))
        if self.gate:
            await self.gate.wait()
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer

    def open(self, world, **sections):
        return world.open(Harness(complete=self.complete), **{**SECTIONS, **sections})


async def test_its_call_is_a_row_of_its_own_under_the_parent(world):
    judge = Judge()
    async with judge.open(world) as governor:
        attempt = await call(await governor.session("s"), UNCLEAR)
        steps = await governor.admin.explain(attempt.request_id)
    assert judge.calls == [("p:judge", 64, 0, UNCLEAR)]
    assert (attempt.route, attempt.decision.classifier_source) == ("p:cheap", "llm")
    assert attempt.decision.causes == ("initial",)
    assert [(s.usage["usage_kind"], s.usage["parent_request_id"]) for s in steps] == [
        ("classifier", attempt.request_id),
        ("conversation", None),
    ]
    assert world.spent() == 1.1


async def test_it_is_asked_only_when_auto_is_unsure(world):
    judge = Judge()
    users = {"broke": {"monthly_credits": 0}, "narrow": {"allow": ["p:best"]}}
    async with judge.open(world, users=users) as governor:
        session = await governor.session("s")
        await governor.classify(UNCLEAR)
        await call(session, UNCLEAR, model="p:best")
        await call(session, "```c\nint x;\n```")
        await call(session, Prompt(UNCLEAR, tool_result=True))
        assert await outcome(await governor.session("b", user="broke"), UNCLEAR) == "QUOTA_EXCEEDED"
        narrow = await call(await governor.session("n", user="narrow"), UNCLEAR)
    assert (judge.calls, narrow.decision.classifier_reason) == (
        [],
        "llm_refused:MODEL_ACCESS_DENIED",
    )


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ("Sure! " + EASY, "llm_invalid_output"),
        ("[]", "llm_invalid_output"),
        (None, "llm_invalid_output"),
        (EASY.replace("writing", "cooking"), "llm_invalid_output"),
        (EASY.replace("0.9", "90"), "llm_invalid_output"),
        (EASY.replace("0.9", "true"), "llm_invalid_output"),
        (EASY.replace("0.9", "0.5"), "llm_low_confidence"),
        (ProviderError(503), "llm_failed"),
    ],
)
async def test_an_unusable_answer_is_charged_not_cached_and_means_quality_first(
    world, answer, reason
):
    async with Judge(answer).open(world) as governor:
        for _ in range(2):
            decision = (await call(await governor.session("s"), UNCLEAR)).decision
            assert (decision.route_id, decision.classifier_reason) == ("p:best", reason)
    assert world.spent() == 2 * 1.9


async def test_a_time_out_means_quality_first(world):
    judge = Judge()
    judge.gate = anyio.Event()
    async with judge.open(world) as governor:
        decision = (await call(await governor.session("s"), UNCLEAR)).decision
    assert (decision.route_id, decision.classifier_reason) == ("p:best", "llm_timeout")
    assert (world.spent(), world.held()) == (1.9, 0)


async def test_concurrent_misses_make_one_call_even_through_a_restart(world):
    async def disturb():
        while not judge.calls:
            await governor.admin.health()
        governor.supervisor.kill("classifier")
        await governor.admin.health()
        judge.gate.set()

    judge = Judge()
    judge.gate = anyio.Event()
    async with judge.open(world) as governor, anyio.create_task_group() as tasks:
        session = await governor.session("s")
        tasks.start_soon(disturb)
        assert await together(20, lambda: outcome(session, UNCLEAR)) == ["p:cheap"] * 20
    assert len(judge.calls) == 1


async def test_what_the_cache_keeps_and_for_how_long(world):
    async def is_free(text=UNCLEAR, user="ada"):
        before = len(judge.calls)
        decision = (await call(await governor.session(user, user=user), text)).decision
        assert (decision.classifier_reason == "cached") == (len(judge.calls) == before)
        return len(judge.calls) == before

    judge = Judge()
    async with judge.open(world) as governor:
        assert [await is_free(), await is_free(f" {UNCLEAR}\r\n")] == [False, True]
    async with judge.open(world) as governor:
        assert [await is_free(), await is_free(user="bob")] == [True, False]
        world.clock.advance(7 * 86_400 - 1)
        assert await is_free()
        world.clock.advance(1)
        assert [await is_free(), await is_free()] == [False, True]
        assert len(world.sql("SELECT * FROM classifier_cache")) == 1
        await governor.admin.update_user("carol")
        assert not await is_free()
        key = world.column("SELECT hmac_key FROM ledger")
        await governor.admin.rotate_classifier_key()
        assert not await is_free()
    assert world.column("SELECT hmac_key FROM ledger") != key
    assert UNCLEAR not in "".join(world.everything_stored())


async def test_its_call_is_not_one_of_the_users_requests_for_the_minute(world):
    judge, limits = Judge(), {"requests_per_minute": 2}
    async with world.open(Harness(complete=judge.complete), rate_limits=limits, **SECTIONS) as g:
        session = await g.session("s")
        results = [await outcome(session, f"{UNCLEAR} {n}") for n in range(3)]
    assert (results, len(judge.calls)) == (["p:cheap", "p:cheap", "RATE_LIMITED"], 2)
