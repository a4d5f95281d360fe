"""What a type checker, an editor and `help` see of the blocking API and the governed clients."""

import inspect
import subprocess
import sys

import pytest
from support import ROOT, TESTS, config

import llm_governor
from llm_governor import blocking
from llm_governor.harness import anthropic, langchain, openai, openai_agents, pydantic_ai


def test_a_users_program_gets_no_any(tmp_path):
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nstrict = True\nfollow_imports = silent\n"
        "[mypy-typed_program]\ndisallow_any_expr = True\n"
    )
    program = tmp_path / "typed_program.py"
    program.write_text((TESTS / "support" / program.name).read_text())
    command = [sys.executable, "-m", "mypy", "--cache-dir", ROOT / ".mypy_cache" / "user", program]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def parameters(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


@pytest.mark.anyio
async def test_the_blocking_classes_have_the_members_of_the_async_ones(world):
    def objects(governor, session, attempt, events):
        return [governor, governor.admin, session, session.task("job"), attempt, events]

    async with world.open() as governor:
        session = await governor.session("s")
        with governor.subscribe() as events:
            theirs = objects(governor, session, await anext(aiter(session.request("hi"))), events)
    with blocking.open_governor(config(), database=world.path) as governor:
        session = governor.session("s")
        with governor.subscribe() as events:
            ours = objects(governor, session, next(iter(session.request("hi"))), events)
        for model, copy in zip(theirs, ours, strict=True):
            assert public(copy) == public(model)
            for name in public(model):
                if inspect.ismethod(method := getattr(model, name)):
                    assert parameters(getattr(copy, name)) == parameters(method), name
    assert parameters(blocking.open_governor) == parameters(llm_governor.open_governor)


@pytest.mark.parametrize(
    "module", [blocking, openai, anthropic, langchain, pydantic_ai, openai_agents]
)
def test_every_public_name_has_a_docstring(module):
    things = [getattr(module, name) for name in module.__all__]
    for kind in filter(inspect.isclass, list(things)):
        things += [vars(kind)[name] for name in public(kind) if name in vars(kind)]
    described = (inspect.isclass, inspect.isfunction, lambda thing: isinstance(thing, property))
    assert [t for t in things if any(test(t) for test in described) and not t.__doc__] == []
