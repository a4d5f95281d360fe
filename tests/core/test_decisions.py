from hashlib import sha256

import anyio
import pytest
import rfc8785
from support import both_databases, call, outcome, refused, until

from llm_governor import Harness, Prompt, ProviderError
from llm_governor.core import request

pytestmark = [pytest.mark.anyio, both_databases]


def canonical_hash(document):
    return sha256(rfc8785.dumps(document)).hexdigest()


async def test_causes_and_changed_fields(world):
    async def story(prompt="go on", **options):
        decision = (await call(session, prompt, **options)).decision
        return decision.trigger, decision.causes, decision.changed_fields

    async with world.open(routing={"default": "quality_first"}) as governor:
        session = await governor.session("s")
        assert await story(Prompt(hint="writing")) == ("initial", ("initial",), ())
        assert await story() == ("step", ("step",), ())
        assert await story(Prompt(hint="coding")) == ("step", ("step",), ("classification",))
        assert await story(fail={"p:a": ProviderError(503)}) == (
            "fallback",
            ("fallback",),
            ("selected_route", "candidate_set"),
        )
    async with world.open(routing={"default": "quality_first"}) as governor:
        session = await governor.session("s")
        await session.select("q:b")
        await governor.admin.update_user("ada")
        assert await story() == (
            "selection_mode_change",
            ("selection_mode_change", "config_change", "resume", "step"),
            ("selection_mode", "strategy", "config_revision", "candidate_set"),
        )
        assert (session.last_decision.turn, (await story())[0]) == (5, "step")


async def test_the_hash_is_of_the_canonical_form_of_the_row(world):
    models = {'p:"é\\😀': {"quality": 90.25, "multiplier": 0.07}}
    async with world.open(models=models) as governor:
        session = await governor.session("会话\u2028", user="😀")
        await call(session, "```c\nint x;\n```")
        await outcome(session, model="nope")
    rows = world.decisions()
    assert len(rows) == 2
    for row in rows:
        del row["id"]
        assert row.pop("decision_hash") == canonical_hash(row)


async def test_long_lists_are_cut_and_keep_a_count_and_a_digest(world):
    routes = [f"p:{n:03}".ljust(256, "x") for n in range(300)]
    models = {route: {"quality": 90, "enabled": n < 100} for n, route in enumerate(routes)}
    async with world.open(models=models) as governor:
        attempt = await call(await governor.session("s"))
        (step,) = await governor.admin.explain(attempt.request_id)
    ranking = step.decision.candidate_set.ranking
    assert step.decision == attempt.decision
    assert (len(ranking.candidates), ranking.candidate_count) == (64, 100)
    assert (len(ranking.exclusions), ranking.exclusion_count) == (128, 200)
    whole = [{"route": route, "reason": "disabled"} for route in routes[100:]]
    assert ranking.exclusions_digest == canonical_hash(whole)
    assert world.column("SELECT length(body) FROM candidate_sets")[0] < 60 * 1024


async def test_another_decision_under_a_stored_id_is_a_conflict(world, monkeypatch):
    monkeypatch.setattr(request, "uuid7", lambda: "the same id")
    async with world.open() as governor:
        session = await governor.session("s")
        assert [await outcome(session), await outcome(session)] == ["p:a", "DECISION_CONFLICT"]
    assert (len(world.decisions()), world.spent()) == (1, 1)


async def test_a_decision_is_pending_then_logged_then_committed(world):
    async def append(decision):
        (step,) = await governor.admin.explain(decision.request_id)
        log.append((decision.error_code, step.audit_state, step.state))
        return True

    log = []
    async with world.open(Harness(append_decision=append)) as governor:
        session = await governor.session("s")
        async for attempt in session.request("hello"):
            assert (await governor.admin.explain(attempt.request_id))[0].audit_state == "committed"
            async with attempt:
                pass
        await outcome(session, model="nope")
    assert log == [(None, "pending", "not_dispatched"), ("MODEL_NOT_FOUND", "pending", None)]
    assert world.sql("SELECT * FROM pending_decisions") == []


@pytest.mark.parametrize("fault", ["store", "raises", "no acknowledgement", "hangs", "commit"])
async def test_a_failure_at_any_step_calls_no_provider(world, fault):
    async def append(decision):
        if fault == "raises":
            raise OSError
        if fault == "hangs":
            await anyio.sleep_forever()
        if fault == "commit":
            lock()
        return fault != "no acknowledgement"

    tried, quick = [], {"storage": {"lock_timeout_ms": 0}, "runtime": {"callback_timeout_ms": 20}}
    async with world.open(Harness(append_decision=append), **quick) as governor:
        session = await governor.session("s")
        with world.rival() as lock:
            if fault == "store":
                lock()
            with refused("AUDIT_PERSIST_FAILED"):
                await call(session, tried=tried)
        await until(governor, lambda: not world.held())
        assert bool((await governor.admin.health()).warnings) == (fault != "store")
    assert tried == []
    assert [row["state"] for row in world.usage()] == ["not_dispatched"] * (fault != "store")


async def test_start_up_finishes_pending_decisions_or_warns(world):
    async with world.open(Harness(append_decision=lambda _: False)) as governor:
        for name in ("logged", "missing", "broken"):
            await outcome(await governor.session(name))

    def append(decision):
        appended.append(decision.session_id)
        return decision.session_id != "broken"

    appended = []
    harness = Harness(append_decision=append, has_decision=lambda d: d.session_id == "logged")
    async with world.open(harness) as governor:
        assert appended == ["missing", "broken"]
        (warning,) = (await governor.admin.health()).warnings
        assert warning.startswith("1 decisions")
    assert world.column("SELECT request_id FROM pending_decisions") == [
        world.decisions()[2]["request_id"]
    ]


async def test_a_request_tied_to_nothing_known_is_refused_on_the_record(world):
    async with world.open() as governor:
        with refused("PROVIDER_UNAVAILABLE", "unknown provider") as caught:
            await call(await governor.session("s"), tied_to="resp_unknown")
        (step,) = await governor.admin.explain(caught.value.request_id)
    assert step.decision.error_code == "PROVIDER_UNAVAILABLE"
