"""The docs' examples run, their configs load, and their links lead somewhere."""

import re
import subprocess
import sys

import pytest
from support import ROOT
from typer.testing import CliRunner

from llm_governor.cli import app

PAGES = [ROOT / "README.md", *ROOT.glob("C*.md"), *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize("example", sorted(ROOT.glob("docs/examples/*.py")), ids=lambda p: p.name)
def test_an_example_runs_and_leaves_a_charge(world, example):
    done = subprocess.run([sys.executable, example], cwd=world.folder, capture_output=True)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    assert done.stdout
    world.path = (
        world.folder / f"{example.stem}.db"
    )  # its own, since a ledger keeps its first policy
    assert world.spent() > 0


def test_each_config_in_the_docs_is_valid(tmp_path):
    for page in PAGES:
        for block in re.findall(r"```yaml\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
            (tmp_path / "c.yml").write_text(block, "utf-8")
            result = CliRunner().invoke(app, ["check", "--config", str(tmp_path / "c.yml")])
            assert result.exit_code == 0, (page.name, result.output)


def test_each_link_leads_to_a_file():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^python3 .*pytest$", PAGES[0].read_text("utf-8"), re.MULTILINE)
    assert command in (ROOT / ".ci/run").read_text()


def test_the_internals_name_only_files_and_functions_that_exist():
    sources = [
        file
        for top in ("governor", "actors", "storage", "protocol")
        for file in (ROOT / top).rglob("*.py")
    ]
    words = {word for file in sources for word in re.findall(r"\w+", file.read_text("utf-8"))}
    for page in ROOT.glob("docs/internals/*.md"):
        prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
        for name in re.findall(r"`@?([\w./]+)`", prose):
            if "/" in name or name.endswith(".toml"):
                assert (ROOT / name).exists(), (page.name, name)
            else:
                assert set(name.split(".")) <= words, (page.name, name)
