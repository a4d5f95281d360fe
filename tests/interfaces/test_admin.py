import csv
import io
import json
import stat
import threading
from datetime import timedelta

import anyio
import pytest
from support import MODELS, World, both_databases, call, config, outcome, refused, together, until

from llm_governor import Harness, Principal, Prompt, ProviderError, Usage, open_admin
from llm_governor.admin import AUDIT, CAPABILITIES, MANAGE, READ, exports
from llm_governor.admin.access import METHODS
from llm_governor.storage.reports import listings, statistics

pytestmark = [pytest.mark.anyio, both_databases]

TIERS = {"p:best": {"quality": 100}, "p:cheap": {"quality": 80, "multiplier": 0.2}}
ROOMY = {"default_monthly_credits": 10**6}
MATRIX = {
    READ: {
        **{name: {} for name in ("revision", "models", "users", "routing", "export_policy")},
        **{name: {} for name in ("health", "usage", "decisions", "stats", "export", "budgets")},
        "diff_policy": {"config": {}},
        "explain": {"request_id": "x"},
        "route": {"prompt": "hello"},
        "whatif": {"patch": {}},
    },
    MANAGE: {
        "update_model": {"route": "p:a"},
        "update_user": {"user_id": "ada"},
        "update_routing": {},
        "remove_model": {"route": "p:a"},
        "remove_user": {"user_id": "ada"},
        "import_policy": {"config": config()},
        "rotate_classifier_key": {},
        "bind": {"session_id": "s", "user_id": "ada"},
        "revoke_session": {"session_id": "s"},
        "revoke_user": {"user_id": "ada"},
        "forget_user": {"user_id": "ada"},
        "top_up": {"credits": 0.5, "user": "ada"},
        "refund": None,
        "prune": {},
        "backup": {"path": "copy.db"},
    },
    AUDIT: {"audit_log": {}, "verify": {}, "adjustments": {}},
}


async def matrix(governor):
    charged = {"request_id": (await call(await governor.session("s", user="ada"))).request_id}
    return MATRIX | {MANAGE: MATRIX[MANAGE] | {"refund": charged}}


async def test_each_method_needs_its_own_capability_and_no_other(world, monkeypatch):
    monkeypatch.chdir(world.folder)
    assert {name for methods in MATRIX.values() for name in methods} == set(METHODS)
    async with world.open() as governor:
        for needed, methods in (await matrix(governor)).items():
            lacking = governor.admin.acting_as(Principal("eve", set(CAPABILITIES) - {needed}))
            having = governor.admin.acting_as(Principal("ops", {needed}))
            for name, arguments in methods.items():
                for admin in (lacking, lacking.acting_as(Principal("eve", CAPABILITIES))):
                    with refused("FORBIDDEN", needed):
                        await getattr(admin, name)(**arguments)
                await getattr(having, name)(**arguments)
    audited = set(world.column("SELECT action FROM audit_log WHERE actor = 'ops'"))
    assert audited >= {"usage", "decisions", "stats", "export", "explain", "audit_log", "bind"}
    assert world.sql("SELECT * FROM audit_log WHERE actor = 'eve'") == []


async def test_statistics_keep_requests_and_attempts_apart(world):
    async with world.open(credits=ROOMY, routing={"default": "quality_first"}) as governor:
        ada, bob = [await governor.session(name, user=name) for name in ("ada", "bob")]
        await call(ada, fail={"p:a": ProviderError(503)})
        await outcome(ada, fail=dict.fromkeys(MODELS, ProviderError(503)))
        async for _ in ada.request("never sent"):
            break
        world.clock.advance(86_400)
        await together(1200, lambda: call(bob, model="p:a"))
        stats = await governor.admin.stats()
        assert (await governor.admin.stats(until="2027-03-10"))["total"]["requests"] == 2
    assert (stats["total"]["requests"], stats["total"]["attempts"]) == (1202, 1204)
    assert stats["total"]["credits"] == world.spent() == 1201
    assert [(day["day"], day["tokens"]) for day in stats["by_day"]] == [
        ("2027-03-10", 1000),
        ("2027-03-11", 1_200_000),
    ]
    assert [(u["user_id"], u["model_mix"]) for u in stats["by_user"]] == [
        ("bob", {"p:a": 1200}),
        ("ada", {"p:a": 2, "q:b": 2}),
    ]
    second = stats["by_model"][1]
    assert (second["requests"], second["success_rate"], second["fallback_rate"]) == (2, 0.5, 1)
    latencies = sorted(r["latency_ms"] for r in world.usage() if r["session_id"] == "bob")
    assert 0.9 * latencies[1139] <= stats["by_model"][0]["p95_latency_ms"] <= latencies[1139]
    modes = {m["mode"]: (m["success_rate"], m["mean_credits"]) for m in stats["by_mode"]}
    assert modes == {"manual": (1, 1), "quality_first": (0.5, 0.5)}


async def test_the_saving_counts_the_classifier_and_hides_when_it_would_mislead(world):
    async def complete(attempt, call):
        attempt.report(Usage(900))
        return json.dumps({"task_type": "general", "complexity": "low", "confidence": 1})

    auto = {"llm_classifier": {"enabled": True, "provider": "p", "model": "best"}}
    async with world.open(Harness(complete=complete), models=TIERS, auto=auto, credits=ROOMY) as g:
        session = await g.session("s")
        for number in range(100):
            if number == 99:
                assert (await g.admin.stats())["saving"]["hidden"] == "too_few_samples"
            await call(session, f"Zażółć gęślą jaźń {number}")
        saving = (await g.admin.stats())["saving"]
        assert saving["estimated_credit_saving"] == pytest.approx(-0.1)
        assert saving["configured_quality_retention"] == 0.8
        await together(11, lambda: call(session, usage=None))
        saving = (await g.admin.stats())["saving"]
        assert (saving["hidden"], saving["estimated_credit_saving"]) == ("usage_missing", None)


async def test_an_answer_that_was_cut_off_counts_as_lacking_usage(world):
    async with world.open(models=TIERS, credits=ROOMY) as governor:
        session = await governor.session("s")
        await together(100, lambda: call(session))
        for _ in range(6):
            assert (await governor.admin.stats())["saving"]["hidden"] is None
            with pytest.raises(KeyError):
                async for attempt in session.request("hello"):
                    async with attempt:
                        attempt.output("some")
                        raise KeyError
        assert (await governor.admin.stats())["saving"]["hidden"] == "usage_missing"


async def test_slow_reports_do_not_hold_up_a_tied_request(world, monkeypatch):
    gate, entered = threading.Event(), []
    monkeypatch.setattr(statistics, "_by_user", lambda *_: [entered.append(1), gate.wait(30)])
    async with (
        world.open(storage={"worker": "thread"}) as governor,
        anyio.create_task_group() as tasks,
    ):
        for _ in range(4):
            tasks.start_soon(governor.admin.stats)
        await until(governor, lambda: len(entered) == 3)
        await call(await governor.session("s"), model="p:a", tied_to="resp_1")
        assert len(entered) == 3
        gate.set()


@pytest.mark.parametrize("scanned", [3, 300_000])
async def test_cursors_give_each_row_once(world, monkeypatch, scanned):
    monkeypatch.setattr(listings, "_MOST_SCANNED", scanned)
    async with world.open(storage={"worker": "thread"}) as governor:
        for number in range(30):
            world.clock.advance(30_000)
            await call(await governor.session(f"s{number}", user="ada" if number % 3 else "bob"))
        for method in (governor.admin.usage, governor.admin.decisions):
            seen, cursor = [], None
            while True:
                page = await method(user="bob", limit=4, cursor=cursor)
                seen += [row["session_id"] for row in page.rows]
                if (cursor := page.cursor) is None:
                    break
            assert seen == [f"s{number}" for number in range(27, -1, -3)]
        first = await governor.admin.users(limit=1)
        rest = await governor.admin.users(cursor=first.cursor)
        assert [(u["user_id"], u["spent_credits"]) for u in first.rows + rest.rows] == [
            ("ada", 20),
            ("bob", 10),
        ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"limit": 201}, "1 to 200"),
        ({"since": "2027-01-01"}, "at most 31 days"),
        ({"since": "01/02/2027"}, "such as 2027-03-31"),
        ({"since": "2028-01-01"}, "after until"),
        ({"cursor": "x"}, "earlier page"),
        ({"user": "\ud800"}, "user_id must be"),
    ],
)
async def test_a_list_keeps_to_its_limits(world, arguments, cause):
    async with world.open() as governor:
        with refused("CONFIG_INVALID", cause):
            await governor.admin.usage(**arguments)


async def test_an_export_has_stable_pseudonyms_and_no_formulas(world, monkeypatch):
    def rows(export):
        return list(csv.DictReader(io.StringIO(export.content)))

    names = ["=1+1", "+a", "-a", "@a", ' =a,"b"']
    async with world.open() as governor:
        for name in names:
            await call(await governor.session(name, user=name))
        hidden = rows(await governor.admin.export())
        await governor.admin.rotate_classifier_key()
        again = json.loads((await governor.admin.export(format="json")).content)
        real = rows(await governor.admin.export(pseudonyms=False))
        monkeypatch.setattr(exports, "MAX_BYTES", 1024 + 600)
        part = await governor.admin.export()
        rest = await governor.admin.export(cursor=part.cursor)
    assert [row["user_id"] for row in real] == [f"'{name}" for name in reversed(names)]
    assert [row["user_id"] for row in hidden] == [row["user_id"] for row in again]
    assert all(row["user_id"].startswith("user-") and "@" not in str(row) for row in hidden)
    assert 0 < part.rows < 5
    assert (rows(part) + rows(rest))[:4] == hidden[:4]


async def test_whatif_replays_through_the_router_and_changes_nothing(world):
    async with world.open(models=TIERS, routing={"default": "quality_first"}) as governor:
        admin, ada = governor.admin, await governor.session("s", user="ada")
        for _ in range(4):
            await call(ada)
        await call(ada, Prompt("hi", tools=True))
        await call(await governor.session("t", user="bob"), model="p:best")
        same = await admin.whatif(patch={})
        assert (same["before"], same["estimate"]) == (same["after"], True)

        patch = {
            "routing": {"default": "credit_first"},
            "models": {"p:cheap": {"capabilities": []}},
        }
        cheap = (await admin.whatif(patch=patch))["after"]
        assert (cheap["model_mix"], cheap["credits"]) == ({"p:cheap": 4, "p:best": 2}, 2.8)
        assert cheap["configured_quality"] == pytest.approx(520 / 6)

        users = {"ada": {"monthly_credits": 3}, "bob": {"allow": ["p:cheap"]}}
        strict = await admin.whatif(
            config=config(models=TIERS, users=users),
            patch={"routing": {"default": "quality_first"}},
        )
        assert [tuple(row.values()) for row in strict["refused"]] == [
            ("ada", "QUOTA_EXCEEDED", 2),
            ("bob", "MODEL_ACCESS_DENIED", 1),
        ]
        assert (await admin.whatif(patch={}, limit=2))["stopped_early"]
        dry = await admin.route("hello", user="ada")
        assert (dry["decision"].route_id, await admin.revision()) == ("p:best", 1)
    assert (len(world.decisions()), world.spent()) == (6, 6)


async def test_whatif_keeps_to_what_the_harness_had_and_what_retention_left(world):
    harness = Harness(catalogue=lambda: {"p": ["unlisted"], "q": []})
    async with world.open(harness, retention={"decision_days": 1, "session_days": 1}) as governor:
        await call(await governor.session("s"))
        world.clock.advance(3 * 86_400)
        session = await governor.session("s")  # which keeps it from retention
        await governor.admin.prune()
        await call(session, model="p:unlisted")
        await call(session, providers=["p"])
    async with open_admin(database=world.database) as admin:
        patch = {"models": {"q:new": {"quality": 99, "multiplier": 0.1}}}
        found = await admin.whatif(patch=patch, until=world.clock.now.date())
    assert found["after"]["model_mix"] == {"p:unlisted": 1, "p:a": 1}
    assert found["since"] == str(world.clock.now.date() - timedelta(1))


async def test_a_side_call_on_auto_has_its_part_in_the_saving(world):
    async with world.open(models=TIERS, credits=ROOMY) as governor:
        session = await governor.session("s", user="ada")
        await together(100, lambda: call(session))
        before = (await governor.admin.stats())["saving"]["estimated_credit_saving"]
        await together(50, lambda: call(session, usage_kind="title"))
        after = (await governor.admin.stats())["saving"]["estimated_credit_saving"]
        assert after == pytest.approx(before) != 0
        assert list(await governor.admin.stats(user="bob")) == ["since", "until", "by_user"]


async def test_retention_changes_no_balance_and_no_report(world):
    async with world.open(credits=ROOMY) as governor:
        admin, old = governor.admin, await governor.session("old", user="ada")
        await together(600, lambda: call(old))
        world.clock.advance(5 * 86_400)
        await call(await governor.session("new", user="ada"))
        assert await admin.prune() == {}
        await admin.update_routing(retention={"usage_days": 3})
        assert await admin.prune() == {"usage": 600}
        assert (await admin.verify()).ok
        await admin.update_routing(
            retention=dict.fromkeys(("decision_days", "audit_days", "session_days"), 3)
        )
        gone = await admin.prune()
        assert (gone["decisions"], gone["audit"], gone["sessions"]) == (600, 1, 1)
        assert (await admin.verify()).ok
        assert (await admin.stats())["total"]["credits"] == 601
        assert (await admin.users()).rows[0]["spent_credits"] == 601

        assert await outcome(old) == "IDENTITY_REQUIRED"
        heir = await governor.session("old", user="bob")
        assert [await outcome(old), await outcome(heir)] == ["IDENTITY_REQUIRED", "p:a"]


async def test_forgetting_a_user_keeps_the_billing_facts(world):
    identity = {"provider": "header", "header_name": "u", "email_header": "e"}
    async with world.open(identity=identity) as governor:
        await call(await governor.session("s", headers={"u": "ada", "e": "a@b.c"}, peer="::1"))
        assert (await governor.admin.users()).rows[0]["email"] == "a@b.c"
        await governor.admin.forget_user("ada")
        (row,) = (await governor.admin.users()).rows
    assert (row["email"], row["spent_credits"]) == (None, 1)


async def test_a_backup_is_whole_private_and_replaces_nothing(world):
    copy = World(world.folder / "copies")
    async with world.open() as governor:
        await call(await governor.session("s"))
        await governor.admin.backup(copy.path)
        with refused("CONFIG_INVALID", "exists already"):
            await governor.admin.backup(copy.path)
    assert stat.S_IMODE(copy.path.stat().st_mode) == 0o600
    async with open_admin(database=copy.path) as admin:
        assert ((await admin.verify()).ok, copy.spent()) == (True, 1)
