"""The real DeepSeek Harness. The judge is the simulator's count of calls."""

import json
import os
import signal
import subprocess
import threading
import time

import pytest
import yaml
from support.dsh_home import A, B, Home
from typer.testing import CliRunner

from llm_governor import dsh
from llm_governor.cli import app
from llm_governor.simulator import Reply

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)


@pytest.fixture
def home(world, simulator):
    return Home(world, simulator)


def install(home, *words, **sections):
    words = ["dsh", "install", "--config", str(home.configure(**sections)), *words]
    result = CliRunner().invoke(app, words, env=home.env, catch_exceptions=False)
    assert result.exit_code == 0, result.output


def sidecar_pid(home):
    """Only this test's own sidecar has its config's path on its command line."""
    listing = subprocess.check_output(["ps", "-axww", "-o", "pid=,args="], text=True)
    (pid,) = [
        int(line.split()[0])
        for line in listing.splitlines()
        if f"serve --config {home.config}" in line
    ]
    return pid


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        threading.Event().wait(0.02)


def test_a_429_falls_back_with_exactly_two_calls(home, world, simulator):
    install(home)
    simulator.always("a", Reply(status=429, code="rate_limit_error"))
    status, said = home.headless()
    assert (status, simulator.models_called) == (0, ["a", "b"]), said
    assert [(row["route_id"], row["state"]) for row in world.usage()] == [
        (A, "failed"),
        (B, "completed"),
    ]
    assert (world.spent(), world.sql("SELECT * FROM pending_decisions")) == (
        simulator.tokens_served / 1000,
        [],
    )
    assert "governor/decision" not in json.dumps([call.body for call in simulator.calls])


def test_a_quota_refusal_reaches_the_user(home, simulator):
    install(home, credits={"default_monthly_credits": 0})
    status, said = home.headless()
    assert (status, "QUOTA_EXCEEDED" in said, simulator.calls) == (1, True, []), said


def test_an_image_needs_vision_for_as_long_as_it_is_in_the_conversation(home, world, simulator):
    image = [{"type": "image", "mimeType": "image/png", "data": PIXEL}]
    patch = dsh.sdk_patch(home.configure(), home.path)
    with home.sdk(patch) as harness:
        harness.run(image, session_id="s")  # it is refused, and so is not in the conversation
        harness.run("hello", session_id="s")
    home.rows[0]["config"]["providers"]["other"]["models"][0]["input"] = ["text", "image"]
    for prompt in (image, "Write a poem about it"):
        with home.sdk(patch) as harness:
            harness.resume_session("s").run(prompt)
    assert [(d["route_id"], d["images"]) for d in world.decisions()] == [
        *((None, 1), (A, 0)),
        *((B, 1), (B, 1)),
    ]


def test_a_failure_after_partial_output_is_not_retried(home, simulator):
    install(home)
    simulator.once("a", Reply(fault="close", fault_after=5))
    status, said = home.headless()
    assert (status, simulator.models_called) == (1, ["a"])
    assert "PARTIAL_OUTPUT_NOT_RETRYABLE" in said


def test_a_cancel_is_charged_by_estimate(home, world, simulator):
    install(home)
    simulator.once("a", Reply(output_tokens=999, fault="hang", fault_after=300))
    with home.start("headless", "--json", "hello") as process:
        wait_for(lambda: simulator.calls and simulator.calls[0].tokens)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    wait_for(world.usage)
    assert [(row["state"], row["estimated"]) for row in world.usage()] == [("cancelled", 1)]
    assert simulator.models_called == ["a"]


def test_a_tool_loop_ends_with_its_budget_and_the_tool_reports_usage(home, world, simulator):
    install(home, "--turn-max-tokens", "2000")
    simulator.default = lambda body: Reply(
        tool="governor_usage" if body.get("tools") else None, input_tokens=980
    )
    status, said = home.headless()
    assert status == 0, said
    assert [(d["turn"], d["step"], d["finalize"]) for d in world.decisions()] == [
        (1, 1, 0),
        (1, 2, 0),
        (1, 3, 1),
    ]
    assert "left_credits" in json.dumps(simulator.calls[-1].body["messages"])


def test_a_subagent_a_title_and_the_classifier_are_billed_to_the_task(home, world, simulator):
    def model(body):
        said = json.dumps(body["messages"])
        if body.get("tools") and "Zaz" in said and "tool_result" not in said:
            arguments = {
                "description": "count",
                "prompt": "Count to three",
                "run_in_background": False,
            }
            return Reply(tool="subagent", arguments=arguments)
        return Reply(text='{"task_type": "coding", "complexity": "high", "confidence": 1}')

    simulator.default = model
    judge = {"enabled": True, "provider": "other", "model": "b"}
    install(
        home,
        "--turn-max-tokens",
        "999999",
        routing={"default": "auto"},
        auto={"llm_classifier": judge},
    )
    status, said = home.headless("Zazolc gesla jazn", home.patch(titles=True))
    assert status == 0, said
    wait_for(lambda: not world.held())
    rows = world.usage()
    assert {row["usage_kind"] for row in rows} == {"classifier", "conversation", "session-title"}
    assert (len({row["session_id"] for row in rows}), len(rows)) == (2, len(simulator.calls))
    assert world.column("SELECT tokens FROM tasks") == [round(world.spent() * 1000)]


def test_context_overflow_is_left_to_compaction(home, world, simulator):
    install(home)
    overflow = Reply(
        status=400,
        code="invalid_request_error",
        message="This model's maximum context length is 1000 tokens",
    )
    with home.sdk() as harness:
        for _ in range(3):
            harness.run("word " * 3000, session_id="s")
        simulator.once("a", overflow)
        assert harness.run("and now?", session_id="s").finish_reason == "completed"
    assert [row["usage_kind"] for row in world.usage()][3:] == [
        "conversation",
        "compaction",
        "conversation",
    ]
    assert set(simulator.models_called) == {"a"}


def test_a_killed_sidecar_is_restarted_and_nothing_goes_out_while_it_is_down(
    home, world, simulator
):
    install(home)
    with home.sdk() as harness:
        harness.run("hello", session_id="s")
        pid, text = sidecar_pid(home), home.config.read_text()
        home.config.write_text("broken: [")
        os.kill(pid, signal.SIGKILL)
        assert harness.run("again", session_id="s").finish_reason == "error"
        assert len(simulator.calls) == 1
        home.config.write_text(text)
        wait_for(lambda: harness.run("again", session_id="s").finish_reason == "completed")
    assert len(simulator.calls) == len(world.usage()) == 2


@pytest.mark.parametrize("fault", ["broken plugin", "bad config", "rival"])
def test_dsh_does_not_boot_ungoverned(home, simulator, fault):
    install(home)
    if fault == "broken plugin":
        (home.path / "llm-governor/plugin/hooks.mjs").write_text("not javascript")
    elif fault == "bad config":
        home.config.write_text("modles: {}")
    rows = [{"id": "llm-retry", "disabled": False}] * (fault == "rival")
    status, said = home.headless(patch=home.patch(*rows))
    assert (status != 0, simulator.calls) == (True, [])
    assert {"bad config": "did you mean", "rival": "RECOVERY_OWNER_CONFLICT"}.get(fault, "") in said


def test_manual_keeps_the_users_pick_through_a_fallback_a_restart_and_an_uninstall(
    home, world, simulator
):
    patch = dsh.sdk_patch(
        home.configure(routing={"default": "manual"}, fallback={"enabled": True}), home.path
    )
    options = {"model": "a", "max_tokens": 9000, "reasoning_effort": "high"}
    simulator.once("a", Reply(status=500))
    with home.sdk(patch, **options) as harness:
        for _ in range(2):
            assert harness.run("hello", session_id="s").finish_reason == "completed"
    install(home, routing={"default": "manual"}, fallback={"enabled": True})
    with home.sdk(**options) as harness:
        assert harness.resume_session("s").run("again").finish_reason == "completed"
    assert simulator.models_called == ["a", "b", "a", "a"]
    limits = [
        call.body.get("max_tokens") or call.body["max_completion_tokens"]
        for call in simulator.calls
    ]
    assert limits == [9000, 4096, 9000, 9000]
    assert world.decisions()[-1]["causes"] == "resume,step"
    assert dsh.uninstall(home.path)
    with home.sdk(**options) as harness:
        assert harness.resume_session("s").run("once more").finish_reason == "completed"
    assert len(world.usage()) == 4


@pytest.mark.parametrize(
    "theirs",
    [
        None,
        b"[]",
        b"# nothing yet",
        b"\xef\xbb\xbf# mine\r\n- id: x\r\n  disabled: !!js a === 'b'",
        b'[{"id": "x", "disabled": true}]',
        b"  - id: x\n",
    ],
)
def test_installing_twice_keeps_the_users_patches_and_uninstalling_restores_them(home, theirs):
    file = home.path / "cordis.patch.yml"
    if theirs is not None:
        home.path.mkdir()
        file.write_bytes(theirs)
    install(home)
    once = file.read_bytes()
    install(home)
    assert file.read_bytes() == once
    assert len(yaml.compose(once).value) == 6 + (b"id" in (theirs or b""))
    assert dsh.uninstall(home.path)
    assert (file.read_bytes() if file.exists() else None) == theirs
    assert not dsh.uninstall(home.path)


def test_the_retries_that_were_switched_off_are_taken_over(home, world, simulator):
    install(home, routing={"default": "manual"}, fallback={"backoff_ms": 1})
    simulator.default = lambda body: Reply(status=500 if len(simulator.calls) < 3 else 200)
    status, said = home.headless()
    assert (status, [row["state"] for row in world.usage()]) == (
        0,
        ["failed"] * 3 + ["completed"],
    ), said


@pytest.mark.parametrize(
    "failure",
    [
        Reply(status=404, code="not_found_error", message="model: gone"),
        Reply(status=400, code="invalid_request_error", message="Your credit balance is too low"),
        Reply(fault="hang"),
    ],
    ids=["retired", "out of funds", "silent"],
)
@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_routes_own_trouble_falls_back(home, world, simulator, failure, order):
    first, second = (A, B) if order == "ab" else (B, A)
    limit = {"first_output_ms": 300} if failure.fault else {}
    install(home, models={first: {"quality": 95, "timeouts": limit}, second: {"quality": 90}})
    simulator.always(order[0], failure)
    status, said = home.headless()
    assert (status, simulator.models_called) == (0, list(order)), said
    assert world.usage()[0]["credit_nanos"] == 0


def test_web_search_which_cannot_be_billed_is_off(home):
    install(home)
    rows = yaml.safe_load((home.path / "cordis.patch.yml").read_text())
    assert {"id": "web-search-deepseek", "disabled": True} in rows
    home.rows = [row for row in home.rows if row["id"] not in ("web-search-deepseek", "tool-web")]
    status, said = home.headless()
    assert status == 0, said
