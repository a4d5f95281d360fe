import pytest

from llm_governor import Prompt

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
