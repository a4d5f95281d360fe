import json
import re

import pytest
from typer.testing import CliRunner

from llm_governor.cli import app


@pytest.fixture
def governor(world, monkeypatch):
    monkeypatch.chdir(world.folder)
    return lambda *words: CliRunner().invoke(
        app, words, catch_exceptions=False, env={"COLUMNS": "200"}
    )


def test_the_demo_tells_its_story_and_can_run_again(world, governor):
    for _ in range(2):
        result = governor("demo")
        assert result.exit_code == 0
        for part in (
            "fallback: acme:standard gave 429",
            "QUOTA_EXCEEDED",
            "Spend by user",
            "a saving of",
        ):
            assert part in result.output
    _, world.path = (world.folder / "governor-demo").iterdir()
    assert len({row["route_id"] for row in world.usage()}) == 4


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.txt", "\ufeff" + "[red]one\x1b[2J\u2028[/nope]\r\n\r\n" * 30),
        ("p.JSONL", (json.dumps({"Text": "[red]one\x1b[2J\n\ud800"}) + "\r\n\n") * 30),
        ("p.dat", (json.dumps({"text": "[red]one"}) + "\n") * 30),
    ],
    ids=["text", "json lines", "json lines by content"],
)
def test_the_demo_takes_the_users_prompts(world, governor, name, content):
    (world.folder / name).write_bytes(content.encode())
    result = governor("demo", "--prompts", name)
    assert "Governed 30 prompts, and refused 0." in result.output
    assert re.search(r"ledger: ([1-9][\d,]+)\. Tokens served: \1\.", result.output)
    assert "[red]one" in result.output
    assert "\x1b[2J" not in result.output


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"text": "a"}\n{"text": ', "line 2: not JSON"),
        (b'{"prompt": "a"}', 'under "text"'),
        (b"\n\n", "no prompts"),
        ("a".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_prompts_file_names_its_cause(world, governor, content, cause):
    (world.folder / "p.jsonl").write_bytes(content)
    result = governor("demo", "--prompts", "p.jsonl")
    assert (result.exit_code, cause in result.output) == (2, True)


@pytest.mark.parametrize("command", ["check", "demo"])
def test_a_bad_config_is_one_message(world, governor, command):
    (world.folder / "bad.yml").write_text("modles: {}\nfallback: {max_attempts: 0}")
    result = governor(command, "--config", "bad.yml")
    assert result.exit_code == 2
    assert result.output.splitlines()[1:] == [
        "  - modles: unknown key; did you mean 'models'?",
        "  - fallback.max_attempts: must be a whole number, from 1 to 100",
    ]
