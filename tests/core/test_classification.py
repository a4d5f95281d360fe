import json

import pytest
from support import ROOT, call, refused
from typer.testing import CliRunner

from llm_governor import Prompt, open_governor
from llm_governor.cli import app

pytestmark = pytest.mark.anyio

STRUCTURED = [
    (Prompt("anything", hint="writing"), "writing", "hint"),
    (Prompt("What is this?", images=True), "vision", "hint"),
    (Prompt("42", tool_result=True), "tool_use", "rule"),
    ("Fix it\r\n```python\r\nx = 1\r\n```", "coding", "rule"),
    ("Why?\n```\nfor (;;) { spin(); }\n```", "coding", "rule"),
    ('Traceback (most recent call last):\n  File "a.py", line 1', "coding", "rule"),
    ("TypeError: x is undefined\n    at run (/app/main.js:10:5)", "coding", "rule"),
    ("Speed up SELECT a, b FROM t WHERE c = 1", "data_analysis", "rule"),
    ("why is select name from users where id = 3 slow", "data_analysis", "rule"),
    ("Trend?\n| a | b |\n|---|---|\n| 1 | 2 |", "data_analysis", "rule"),
    ("Trend?\nday,sales\nmon,10\ntue,12\nwed,19", "data_analysis", "rule"),
    ("filler " * 10**6 + "\n```rust\nfn main() {}\n```", "coding", "rule"),
]
PROSE = [
    "Help me select a gift for my sister.",
    "Please select a gift from the list where the price is low.",
    "Update me on the table we set for dinner, and delete from your mind what I said.",
    "We meet\nat the station at 10:30\nand leave at noon.",
    "Proofread this:\n```\nDear Sir, I am writing to you about the flat.\n```",
    "Costs were 1,200 in May,\nthen 1,500 in June,\nthen 1,900 in July,\nthen 2,100 in August,",
    Prompt("What is the capital of Peru?", tools=True),
]


async def test_hints_and_structure_decide(world):
    async with world.open() as governor:
        for prompt, task_type, source in STRUCTURED:
            found = await governor.classify(prompt)
            assert (found.task_type, found.source) == (task_type, source), str(prompt)[-80:]
            assert found.confidence >= 0.7
    assert world.decisions() == []


async def test_rules_do_not_fire_on_prose(world):
    async with world.open() as governor:
        for prompt in PROSE:
            assert (await governor.classify(prompt)).source not in ("rule", "hint"), prompt


def test_an_unknown_hint_is_an_error():
    with pytest.raises(ValueError, match="one of general"):
        Prompt("x", hint="codeing")


BENCH = ROOT / "bench"
UNSEEN = [json.loads(line) for line in (BENCH / "prompts.jsonl").read_text("utf-8").splitlines()]
FOREIGN = [
    "Dame una receta de tortilla",
    "Erkläre mir die Relativitätstheorie",
    "Comment trier une liste en Python?",
    "量子力学について教えて",
    "Объясни теорию относительности",
    "qwfp arst zxcd",
    "aGVsbG8gd29ybGQgdGhpcyBpcyBiYXNlNjQ=",
    "🙂🙂",
    "\ud800\0",
    "",
]


async def test_the_model_reads_prompts_that_it_was_not_trained_on(world):
    rows = [row for row in UNSEEN if row["task_type"] not in ("vision", "tool_use")]
    async with world.open() as governor:
        found = [(row["task_type"], await governor.classify(row["text"])) for row in rows]
    sure = [label == kind.task_type for label, kind in found if kind.confidence >= 0.7]
    assert len(sure) >= 0.7 * len(rows)
    assert sum(sure) >= 0.9 * len(sure)


@pytest.mark.parametrize(
    ("text", "complexity"),
    [
        ("Hello there!", "low"),
        ("你好啊", "low"),
        ("What is the capital of Mongolia?", "low"),
        ("Draft a polite email asking a supplier for a revised quote", "medium"),
        ("Find the race condition across these three files", "high"),
        ("Prove that every tree with n vertices has n-1 edges", "high"),
        ("Show that the sum of two odd squares is never a square", "high"),
        ("证明三角形内角和为180度", "high"),
        ("How do I get proof of address for my bank?", "low or medium"),
    ],
)
async def test_difficulty_keeps_to_common_sense(world, text, complexity):
    async with world.open() as governor:
        assert (await governor.classify(text)).complexity in complexity.split(" or ")


async def test_unfamiliar_text_gets_the_safe_choice(world):
    async with world.open() as governor:
        for number, text in enumerate(FOREIGN):
            decision = (await call(await governor.session(f"s{number}"), text)).decision
            assert decision.strategy == "quality_first", text


async def test_auto_keeps_most_of_the_quality_for_fewer_credits(world):
    async with open_governor(BENCH / "tiers.yml", database=world.path) as governor:
        for number, row in enumerate(UNSEEN):
            task = row["task_type"]
            hint = task if task == "tool_use" else None
            prompt = Prompt(row["text"], images=task == "vision", tools=bool(hint), hint=hint)
            await call(await governor.session(f"s{number}"), prompt)
    (shares,) = world.sql(
        "SELECT total(quality) / total(baseline_quality) quality,"
        " total(multiplier_ppm) / total(baseline_ppm) credits, count(DISTINCT task_type) tasks"
        " FROM usage_events"
    )
    assert shares["tasks"] == 7
    assert shares["quality"] >= 0.95
    assert shares["credits"] <= 0.8


def train(folder, rows, name="mine.bin"):
    (folder / "rows.jsonl").write_text("\r\n".join(map(json.dumps, rows)), "utf-8-sig")
    words = ["train", "--data", folder / "rows.jsonl", "--output", folder / name]
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_user_trains_a_model_on_their_own_prompts(world):
    rows = [
        {"Text": f"frobnicate the {thing}", "task_type": "Tool_Use", "source": number % 2}
        for number, thing in enumerate(["queue", "ledger", "printer", "invoice"] * 5)
    ]
    assert "Macro-F1 on sources left out" in train(world.folder, rows).output
    train(world.folder, rows, "again.bin")
    assert (world.folder / "mine.bin").read_bytes() == (world.folder / "again.bin").read_bytes()
    async with world.open(classifier={"model_path": world.folder / "mine.bin"}) as governor:
        assert (await governor.classify("frobnicate the file")).task_type == "tool_use"
    with refused("CONFIG_INVALID", "not a model"):
        async with world.open(classifier={"model_path": world.folder / "rows.jsonl"}):
            pass


def test_a_bad_label_names_its_line(world):
    result = train(world.folder, [{"text": "a", "task_type": "coding"}, {"text": "b"}])
    assert (result.exit_code, 'line 2: "task_type" must be' in result.output) == (2, True)
