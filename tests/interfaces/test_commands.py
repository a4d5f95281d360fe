"""Operating a ledger from the command line, while a harness runs on it."""

import json

import pytest
from typer.testing import CliRunner

from llm_governor import ProviderError, Usage, blocking
from llm_governor.cli import app

ODD = "=[bold]</b>'\"/\u202e[/nope]"
READS = [
    "models",
    "users",
    "routing",
    "usage",
    "stats",
    "audit",
    "health",
    "verify",
    "export",
    "prune",
    "budgets",
    "adjustments",
    "decisions",
]


def run(*words, code=0, input=None):
    result = CliRunner().invoke(app, words, input, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stdout if code == 0 else result.output


@pytest.fixture
def request_id(world, monkeypatch):
    monkeypatch.chdir(world.folder)
    run("init")
    with blocking.open_governor("governor.yml") as governor:
        for attempt in governor.session("s", user=ODD).request("hello"):
            with attempt:
                if attempt.index == 0:
                    raise ProviderError(503)
                attempt.report(Usage(500_000))
        yield attempt.request_id


def test_each_command_prints_for_people_and_for_programs(request_id):
    for words in [[name] for name in READS] + [
        ["explain", request_id],
        ["route", "hello"],
        ["check"],
    ]:
        assert run(*words)
        assert json.loads(run(*words, "--json")) is not None
    for name in ("users", "usage", "stats"):
        assert ODD.replace("\u202e", "?") in run(name, "--database", "governor.db")
    story = run("explain", request_id.upper())
    assert "acme:small, failed (503)" in story
    assert "excluded_in_request" in story


def test_a_read_never_creates_a_ledger(world, monkeypatch):
    monkeypatch.chdir(world.folder)
    assert "governor init" in run("usage", code=2)
    run("init")
    assert "cannot be written" in run("init", code=2)
    for name in READS:
        assert "does not exist yet" in run(name, code=1)
    assert [file.name for file in world.folder.iterdir()] == ["governor.yml"]
    run("import")
    assert "Healthy" in run("health")


def test_changing_policy(world, request_id):
    assert "revision 2" in run(
        "users", "007", "--set", "allow=[acme:small]", "--set", "monthly_credits=0"
    )
    assert "QUOTA_EXCEEDED" in run("route", "hello", "--user", "007", code=1)
    assert "REVISION_CONFLICT" in run(
        "models", "small", "--set", "enabled=no", "--revision", "1", code=1
    )
    assert "did you mean 'multiplier'" in run("models", "small", "--set", "multipler=1", code=2)
    run("routing", "--set", "fallback.max_attempts=3")
    assert "fallback.max_attempts: 2 -> 3" in run("audit")

    assert "users.007" in run("import", input="n\n", code=1)
    assert json.loads(run("routing", "--json"))["fallback"]["max_attempts"] == 3
    assert "revision 4" in run("import", input="y\n")
    assert "The ledger has this policy" in run("import")


def test_a_likely_slip_is_warned_of_and_can_be_taken_back(request_id):
    def warnings(*words):
        return CliRunner().invoke(app, words).stderr

    assert "did you mean 'acme:small'" in warnings("models", "acme:smal", "--set", "multiplier=3")
    run("models", "acme:smal", "--remove")
    assert "no model is named 'acme:smal'" in warnings("users", "b", "--set", "allow=[acme:smal]")
    assert "'opps' has no budget" in warnings("users", "b", "--set", "groups=[opps]")
    assert "is the name right" in warnings("top-up", "-1", "--user", "B")
    run("users", "b", "--set", "monthly_credits=0")
    assert "above 0 first" in run("top-up", "1", "--user", "b", code=2)
    run("users", "b", "--remove")
    assert "`users` has no 'b'" in run("users", "b", "--remove", code=2)
    assert "The ledger has this policy" in run("import")
    assert run("--version").startswith("llm-governor ")


def test_a_command_finds_deepseek_harnesss_ledger_or_refuses_to_guess(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DSH_HOME", str(tmp_path / "home"))
    (tmp_path / "governor.yml").write_text("models: {p:a: {}}")
    run("dsh", "install", "--config", f"../{tmp_path.name}/governor.yml")
    run("import", "--yes")
    assert list(tmp_path.rglob("*.db")) == [tmp_path / "home/llm-governor/governor.db"]
    run("import", "--yes", "--database", "governor.db")
    assert "has two ledgers" in run("users", code=2)


def test_whatif_export_backup_and_exit_codes(world, request_id):
    result = json.loads(run("whatif", "--set", "routing.default=quality_first", "--json"))
    assert (result["before"]["credits"], result["after"]["credits"]) == (0.5, 2)
    assert "An estimate" in run("whatif", "governor.yml")
    run("export", "--output", "usage.csv", "--real-ids")
    assert "\"'=[bold]" in (world.folder / "usage.csv").read_text("utf-8-sig")
    run("export", "--output", "usage.csv", code=2)
    run("backup", "copy.db")
    assert "All agree" in run("verify", "--database", "copy.db")
    run("explain", "unknown", code=1)
    world.sql("UPDATE balances SET spent_nanos = 0")
    assert "the rows say" in run("verify", code=1)


def test_budgets_and_adjustments(request_id):
    run("routing", "--set", "groups.Ops.daily_credits=3")
    run("top-up", "0.07", "--group", "Ops", "--span", "day", "--reason", "launch")
    assert "has no monthly_credits" in run("top-up", "1", "--group", "Ops", code=2)
    assert json.loads(run("budgets", "--json"))[0]["left_credits"] == 3.07
    assert "Refunded 0.5 credits" in run("refund", request_id)
    assert "launch" in run("adjustments")


def test_binding_and_a_policy_that_goes_out_and_in_again(world, request_id):
    run("users", "a.b@example.com 🙂", "--set", "monthly_credits=1")
    run("whatif", "--set", "users.a.b@example.com 🙂.rate_limits.max_concurrent=1")
    assert "By model" not in run("stats", "--user", "bob")
    assert "is bound to bob" in run("bind", "later", "bob")
    run("models", world.usage()[0]["route_id"] + "x", "--set", "quality=5")
    (world.folder / "out.yml").write_text(before := run("export-policy"))
    run("import", "--config", "out.yml", "--database", "governor.db", "--yes")
    assert run("export-policy") == before


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("storage: {path: ~nobody-here/x.db}", "unknown user"),
        ("identity:\n  jwt_key: !s3cret", "put it in quotes"),
        ("classifier: {model_path: gone.bin}", "cannot be read"),
    ],
)
def test_check_names_the_cause_and_no_secret(tmp_path, text, cause):
    (tmp_path / "c.yml").write_text(text)
    said = " ".join(run("check", "--config", str(tmp_path / "c.yml"), code=2).split())
    assert cause in said
    assert "s3cret" not in said
