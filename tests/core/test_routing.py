import pytest
from support import call, outcome, reasons, refused

from llm_governor import Prompt

pytestmark = pytest.mark.anyio

TIERS = {
    "p:cheap": {"multiplier": 0.1, "quality": 78},
    "p:middle": {"multiplier": 1, "quality": 87},
    "q:strong": {"multiplier": 5, "quality": 96},
}
EASY = "run the linter"
HARD = "Find the race condition:\n```go\ngo f()\n```"


@pytest.mark.parametrize(
    ("routing", "prompt", "expected"),
    [
        ({"default": "quality_first"}, EASY, "q:strong"),
        ({"default": "credit_first"}, HARD, "p:cheap"),
        ({"default": "credit_first", "credit_first": {"minimum_quality": 87}}, EASY, "p:middle"),
        (
            {"default": "credit_first", "credit_first": {"minimum_quality": 97}},
            EASY,
            "NO_MODEL_MATCHED",
        ),
        (
            {
                "default": "credit_first",
                "credit_first": {"minimum_quality": 97, "on_no_match": "quality_first"},
            },
            EASY,
            "q:strong",
        ),
        ({"default": "auto"}, EASY, "p:cheap"),
        ({"default": "auto"}, HARD, "q:strong"),
        ({"default": "auto"}, "Zażółć gęślą jaźń, proszę o pomoc", "q:strong"),
        ({"default": "manual"}, EASY, "MODEL_NOT_FOUND"),
    ],
)
async def test_the_four_modes(world, routing, prompt, expected):
    async with world.open(models=TIERS, routing=routing) as governor:
        assert await outcome(await governor.session("s"), prompt) == expected


async def test_each_exclusion_is_recorded_and_manual_never_substitutes(world):
    eyes = {"capabilities": ["text", "vision", "tool_use"], "quality": 90}
    models = {
        "gone:m": eyes,
        "p:off": {**eyes, "enabled": False},
        "p:secret": eyes,
        "p:blind": {"quality": 99},
        "p:handless": {"capabilities": ["text", "vision"], "quality": 99},
        "p:small": {**eyes, "context_window": 999},
        "p:unscored": {**eyes, "quality": {"coding": 99}},
        "p:weak": {**eyes, "quality": 10},
        "p:fit": {**eyes, "context_window": 1000},
    }
    users = {"local": {"allow": [route for route in models if route != "p:secret"]}}
    prompt = Prompt("What is this?", images=True, tools=True, context_tokens=1000)
    async with world.open(models=models, users=users) as governor:
        session = await governor.session("s")
        attempt = await call(session, prompt, providers=["p"])
        manual = [await outcome(session, prompt, model=m, providers=["p"]) for m in models]
    assert attempt.route == "p:fit"
    assert list(zip(map(reasons(attempt.decision).get, models), manual, strict=True)) == [
        ("not_active_provider", "PROVIDER_UNAVAILABLE"),
        ("disabled", "MODEL_DISABLED"),
        ("access_denied", "MODEL_ACCESS_DENIED"),
        ("capability_not_supported", "CAPABILITY_NOT_SUPPORTED"),
        ("capability_not_supported", "CAPABILITY_NOT_SUPPORTED"),
        ("context_too_small", "CAPABILITY_NOT_SUPPORTED"),
        ("quality_missing", "p:unscored"),
        ("below_minimum_quality", "p:weak"),
        (None, "p:fit"),
    ]


async def test_an_empty_result_says_why_and_what_to_change(world):
    async with world.open(models={"p:a": {}, "p:b": {"enabled": False}}) as governor:
        with refused(
            "NO_MODEL_MATCHED", r"p:b: disabled.*p:a: without a score for .*add `quality`"
        ):
            await call(await governor.session("s"))


async def test_model_ids_with_colons_and_slashes_stay_as_they_are(world):
    odd = ["ollama:gemma3:4b", "openrouter:vendor/model:free"]
    models = {route: {} for route in [*odd, "ollama:mistral:7b", "mistral:7b", "a:twin", "b:twin"]}
    async with world.open(models=models, users={"ada": {"allow": odd}}) as governor:
        ada, anyone = await governor.session("s", user="ada"), await governor.session("t")
        assert [await outcome(ada, model=route) for route in odd] == odd
        assert await outcome(ada, model="vendor/model:free") == odd[1]
        assert await outcome(anyone, model="mistral:7b") == "AMBIGUOUS_MODEL_ROUTE"
        assert await outcome(anyone, model="twin") == "AMBIGUOUS_MODEL_ROUTE"
        assert await outcome(anyone, model="twin", providers=["b"]) == "b:twin"
        assert await outcome(anyone, model="7b") == "mistral:7b"
        with refused("MODEL_NOT_FOUND", "did you mean 'gemma3:4b'"):
            await call(anyone, model="gemma3:4c")
    assert [(row["route_id"], row["model"]) for row in world.usage()[:2]] == [
        (odd[0], "gemma3:4b"),
        (odd[1], "vendor/model:free"),
    ]


async def test_a_follow_up_keeps_its_own_sessions_classification(world):
    async with world.open(models=TIERS) as governor:
        hard, easy = await governor.session("hard"), await governor.session("easy")
        await call(hard, HARD)
        await call(easy, Prompt("Nice weather today", hint="general"))
        for words in ("yes, go on", "继续"):
            assert [await outcome(hard, words), await outcome(easy, words)] == [
                "q:strong",
                "p:cheap",
            ]


async def test_tool_rounds_keep_the_turns_route_while_it_is_eligible(world):
    result = Prompt(HARD, tools=True, tool_result=True)
    async with world.open(models=TIERS) as governor:
        session = await governor.session("s")
        await call(session, Prompt(EASY, tools=True))
        await governor.admin.update_model("p:middle", multiplier=0.01)
        assert [await outcome(session, result) for _ in range(6)] == ["p:cheap"] * 6
        await governor.admin.update_model("p:cheap", enabled=False)
        assert await outcome(session, result) == "p:middle"
    decisions = world.decisions()
    assert [(d["turn"], d["step"]) for d in decisions] == [(1, step) for step in range(1, 9)]
    assert {(d["task_type"], d["complexity"]) for d in decisions} == {("coding", "low")}


async def test_a_vision_score_serves_a_later_question_about_an_image(world):
    eyes = {"capabilities": ["vision"], "quality": {"vision": 95}}
    async with world.open(models={"p:text": {"quality": 99}, "q:eyes": eyes}) as governor:
        prompt = Prompt("What colour is the car?", earlier_images=True)
        assert (await call(await governor.session("s"), prompt)).route == "q:eyes"
