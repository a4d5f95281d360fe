import asyncio
import threading
from types import SimpleNamespace

import anyio
import pytest
from support import MODELS, call, outcome, reasons, refused

from llm_governor import (
    Candidate,
    Classification,
    Extensions,
    Harness,
    Identity,
    ModelInfo,
    Prompt,
    ProviderError,
)

pytestmark = pytest.mark.anyio
METHODS = {
    "identity": "identify",
    "classifier": "classify",
    "strategy": "rank",
    "quality": "quality",
}


def extension(point, function):
    return Extensions(**{point: SimpleNamespace(**{METHODS[point]: function})})


async def test_the_catalogue_says_what_is_active_and_what_can_see(world):
    listing = {
        "p": [ModelInfo("a", vision=False), ModelInfo("eyes", vision=True, context_window=9)]
    }
    models = {
        "p:a": {"quality": 95, "capabilities": ["text", "vision"]},
        "p:omitted": {"quality": 94},
        "q:omitted": {"quality": 99},
    }
    async with world.open(Harness(catalogue=lambda: listing), models=models) as governor:
        session, image = await governor.session("s"), Prompt(images=True)
        assert reasons((await call(session)).decision) == {
            "p:eyes": "quality_missing",
            "q:omitted": "not_active_provider",
        }
        assert await outcome(session, model="omitted") == "p:omitted"
        assert await outcome(session, image, model="p:a") == "CAPABILITY_NOT_SUPPORTED"
        assert await outcome(session, "x" * 99, model="eyes") == "CAPABILITY_NOT_SUPPORTED"
        await session.select("eyes")
        assert await outcome(session, image) == "p:eyes"

        listing["q"] = ["new"]
        assert await outcome(session, model="auto") == "p:a"
        await governor.refresh_catalogue()
        assert await outcome(session, model="omitted") == "AMBIGUOUS_MODEL_ROUTE"
        listing["r"] = "nonsense"
        with refused("PROVIDER_UNAVAILABLE", "catalogue"):
            await governor.refresh_catalogue()
        assert await outcome(session, model="auto") == "q:omitted"
    with refused("PROVIDER_UNAVAILABLE", "catalogue"):
        async with world.open(Harness(catalogue=lambda: listing)):
            pass


async def test_a_rival_owner_of_retries_stops_the_start(world):
    with refused("RECOVERY_OWNER_CONFLICT", "llm-retry"):
        async with world.open(Harness(recovery_owners=["llm-retry"])):
            pass


async def test_a_classifier_goes_after_hints_and_before_rules(world):
    def classify(prompt):
        return Classification("writing", "low", 0.1, 0.9 if "poem" in prompt.text else 0.1)

    async with world.open(extensions=extension("classifier", classify)) as governor:
        session, code = await governor.session("s"), "\n```c\nint x;\n```"
        prompts = ["poem" + code, code, Prompt("poem", hint="coding")]
        sources = [(await call(session, prompt)).decision.classifier_source for prompt in prompts]
        assert sources == ["custom", "rule", "hint"]
        assert (await governor.classify("poem")).task_type == "writing"


async def test_a_strategy_ranks_only_what_passed_the_filter(world):
    async def worst_first(candidates, context):
        seen.append((context.user_id, [candidate.route for candidate in candidates]))
        return sorted(candidates, key=lambda candidate: candidate.quality)[:1]

    seen, models = [], {**MODELS, "r:off": {"quality": 1, "enabled": False}}
    async with world.open(extensions=extension("strategy", worst_first), models=models) as governor:
        session = await governor.session("s")
        assert await outcome(session, fail={"q:b": ProviderError(503)}) == "p:a"
        assert await outcome(session, model="p:a") == "p:a"
        (first, _) = await governor.admin.explain(world.decisions()[0]["request_id"])
    assert seen == [("local", ["p:a", "q:b"]), ("local", ["p:a"])]
    assert (first.decision.strategy, reasons(first.decision)["p:a"]) == (
        "custom",
        "declined_by_strategy",
    )


async def test_a_quality_provider_overrides_the_configured_scores(world):
    async with world.open(extensions=extension("quality", lambda task: {"q:b": 99.5})) as governor:
        attempt = await call(await governor.session("s"))
    assert [(c.route, c.quality) for c in attempt.decision.candidates] == [
        ("q:b", 99.5),
        ("p:a", 95),
    ]


NONSENSE = {
    "identity": "ada",
    "classifier": Classification("cooking", "low", 0, 1),
    "strategy": [Candidate("evil:model", 100, 0)],
    "quality": {"p:a": float("nan")},
}


@pytest.mark.parametrize("point", METHODS)
@pytest.mark.parametrize("fault", ["raises", "hangs", "blocks", "nonsense", "stray cancellation"])
async def test_a_faulty_extension_fails_only_that_request(world, caplog, point, fault):
    def answer(*arguments):
        if not faulty:
            good = {"identity": Identity("ada"), "strategy": arguments[0], "quality": {}}
            return good.get(point)
        if fault == "raises":
            raise RuntimeError("MARK" + "ER")
        if fault == "stray cancellation":
            return cancelled()
        if fault == "blocks":
            return release.wait()
        return anyio.sleep_forever() if fault == "hangs" else NONSENSE[point]

    async def cancelled():
        raise (
            asyncio.CancelledError
            if anyio.get_cancelled_exc_class() is asyncio.CancelledError
            else OSError
        )

    async def use():
        return await call(await governor.session("s", headers={}))

    faulty, release = True, threading.Event()
    async with world.open(
        extensions=extension(point, answer),
        identity={"provider": "custom" if point == "identity" else "local"},
        runtime={"callback_timeout_ms": 150},
    ) as governor:
        with pytest.raises(Exception, match=r"^(IDENTITY_INVALID|GOVERNOR_UNAVAILABLE)") as caught:
            await use()
        assert world.usage() == []
        assert len(world.decisions()) == (point != "identity")
        faulty = False
        release.set()
        assert (await use()).route == "p:a"
        assert not any(governor.supervisor.restarts.values())
    assert "MARKER" not in caplog.text + str(caught.value)
