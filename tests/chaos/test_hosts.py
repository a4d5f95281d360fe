"""Hosts that fork, read the ledger's files, or are started in unusual ways."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import psutil
import pytest
from support import both_databases, call, on_asyncio, refused, wait_for

from chaos.crashes import fork_storm, search_storm
from chaos.hosts import host
from chaos.judge import judge_hosts
from chaos.processes import has_ended, kill, stop, workers

# With no `if __name__ == "__main__"`, so a worker that imported it would run it again.
PROGRAM = """
import asyncio, sys
from llm_governor import Usage, open_governor

async def main():
    config = {"credits": {"tokens_per_credit": 1000}, "models": {"p:a": {}}}
    async with open_governor(config, database=sys.argv[1]) as governor:
        session = await governor.session("s")
        async for attempt in session.request("hello", model="p:a"):
            async with attempt:
                attempt.report(Usage(1000))

print("ran")
asyncio.run(main())
"""


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@both_databases
def test_forks_under_load(world, backend):
    assert fork_storm(world, 1, backend, rounds=2) > 22


def test_a_forked_child_does_not_keep_a_dead_hosts_worker_or_holds(world, simulator):
    with host("fork_and_work", world, simulator.url, "asyncio", module="chaos.forker") as victim:
        victim.wait_to_say("forked")
        victim.wait_to_finish(10)
        worker = victim.worker
        (child,) = set(psutil.Process(victim.process.pid).children()) - {worker}
        try:
            victim.process.kill()
            wait_for(lambda: has_ended(worker))
            assert (world.held(), has_ended(child)) == (0, False)
        finally:
            kill(child, worker)
    judge_hosts(world, simulator, victim.finished)


def test_a_forked_child_does_not_pass_for_a_host_that_died_with_its_worker(world, simulator):
    with host("fork_and_work", world, simulator.url, "asyncio", module="chaos.forker") as victim:
        victim.wait_to_say("forked")
        victim.wait_to_finish(10)
        parent, worker = psutil.Process(victim.process.pid), victim.worker
        (child,) = set(parent.children()) - {worker}
        try:
            stop(parent)
            kill(worker, parent)
            judge_hosts(world, simulator, victim.finished)
        finally:
            kill(child)


def test_the_host_reads_and_copies_the_ledgers_files_under_load(world):
    assert search_storm(world, 1, "asyncio", commands=2) > 40


def test_the_host_never_opens_the_database(world, simulator):
    def files_of(process):
        return {Path(file.path).name for file in process.open_files()}

    with host("work", world, simulator.url, "asyncio") as victim:
        victim.wait_to_finish(10)
        database = {"governor.db", "governor.db-wal", "governor.db-shm"}
        assert database <= files_of(victim.worker)
        assert not database & files_of(psutil.Process(victim.process.pid))


def run(world, *command, traps=(), **options):
    """From a directory of its own, in which importing any of `traps` fails."""
    directory = world.folder / "project"
    directory.mkdir()
    for name in traps:
        (directory / f"{name}.py").write_text(f"raise SystemExit('imported my {name}.py')")
    done = subprocess.run(
        [*command, "../governor.db"], cwd=directory, capture_output=True, timeout=60, **options
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"ran\n", b"")
    assert world.spent() == 1


def test_a_script_with_no_guard_run_from_a_directory_with_modules_of_its_own(world):
    script = world.folder / "agent.py"
    script.write_text(PROGRAM)
    traps = "secrets", "storage", "protocol", "json", "sqlite3", "msgpack", "llm_governor"
    run(world, sys.executable, script, traps=traps)


def test_a_program_that_is_given_as_an_argument(world):
    run(world, sys.executable, "-c", PROGRAM, traps=["storage", "protocol", "actors"])


def test_a_program_that_is_read_from_the_input(world):
    run(world, sys.executable, "-", input=PROGRAM.encode(), traps=["storage"])


def test_a_notebook_that_finds_the_package_only_by_changing_its_path(world):
    venv.create(world.folder / "bare", symlinks=True)
    program = f"import sys; sys.path += {sys.path!r}\n{PROGRAM}"
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    run(world, world.folder / "bare/bin/python", "-c", program, env=variables)


@pytest.mark.anyio
@on_asyncio
async def test_a_host_that_changes_directory_keeps_its_ledger(world, monkeypatch):
    monkeypatch.chdir(world.folder)
    world.database = "governor.db"
    async with world.open() as governor:
        (world.folder / "elsewhere").mkdir()
        monkeypatch.chdir("elsewhere")
        kill(*workers())
        await call(await governor.session("s"))
    assert (world.spent(), list((world.folder / "elsewhere").iterdir())) == (1, [])


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("executable", "/missing/python", "/missing/python|No such file"),
        ("executable", "", "sys.executable"),
        ("executable", shutil.which("false"), "exit|ended"),
        ("frozen", True, "frozen"),
    ],
    ids=["missing", "unknown", "not Python", "frozen"],
)
async def test_a_worker_that_cannot_start_says_why_and_what_to_do(
    world, monkeypatch, name, value, cause
):
    monkeypatch.setattr(sys, name, value, raising=False)
    with refused("GOVERNOR_STORAGE_UNAVAILABLE", cause) as caught:
        async with world.open():
            pass
    assert "storage.worker: thread" in caught.value.message
    async with world.open(storage={"worker": "thread"}) as governor:
        await call(await governor.session("s"))
        assert workers() == []
    assert world.spent() == 1
