from decimal import Decimal

import msgpack
import pytest
from support import MODELS, both_databases, call, config, outcome, refused, together

from llm_governor import Harness

pytestmark = [pytest.mark.anyio, both_databases]


async def test_a_change_its_audit_entry_and_its_revision_go_together(world):
    async with world.open() as governor:
        admin = governor.admin
        assert await admin.update_model("a", multiplier=0.07, quality={"coding": 1}) == 2
        assert await admin.update_model("p:a", multiplier=Decimal("0.070")) == 2
        with refused("REVISION_CONFLICT", "revision 2"):
            await admin.update_user("ada", monthly_credits=1, expected_revision=1)
        with refused("CONFIG_INVALID", "did you mean 'enabled'"):
            await admin.update_model("p:a", multiplier=9, enabld=False)
        with refused("CONFIG_INVALID", "must not fall"):
            await admin.update_routing(auto={"quality_threshold": {"low": 99}})
        model = (await admin.export_policy())["models"]["p:a"]
    assert (model["multiplier"], model["quality"]["coding"]) == (Decimal("0.07"), 1)
    assert model["quality"]["general"] == 95
    seed, update = world.sql("SELECT * FROM audit_log")
    assert (seed["action"], update["action"], update["config_revision"]) == (
        "seed",
        "update_model",
        2,
    )
    (change,) = msgpack.unpackb(update["changes"])
    assert (change["before"]["multiplier"], change["after"]["multiplier"]) == ("1", "0.07")


async def test_of_two_changes_to_one_revision_one_wins(world):
    async def change():
        try:
            return await governor.admin.update_user(
                next(names), monthly_credits=1, expected_revision=1
            )
        except Exception as error:
            return error.code

    names = iter("ab")
    async with world.open() as governor:
        assert set(await together(2, change)) == {2, "REVISION_CONFLICT"}


async def test_a_change_in_another_governor_binds_the_very_next_attempt(world):
    async with world.open() as governor, world.open() as other:
        session = await governor.session("s", user="ada")
        for change, expected in [
            (lambda: other.admin.update_model("p:a", enabled=False), "q:b"),
            (lambda: other.admin.update_user("ada", allow="none"), "NO_MODEL_MATCHED"),
            (lambda: other.admin.update_model("r:new", quality=99), "NO_MODEL_MATCHED"),
            (lambda: other.admin.update_user("ada", allow="default"), "r:new"),
            (lambda: other.admin.update_user("ada", monthly_credits=0), "QUOTA_EXCEEDED"),
            (lambda: other.admin.update_user("ada", monthly_credits=None), "r:new"),
            (lambda: other.admin.import_policy(config()), "p:a"),
        ]:
            await change()
            assert await outcome(session) == expected
        await other.admin.update_model("r:newer")
        await session.select("newer")


@pytest.mark.parametrize("empty", [[], (), None, ""])
async def test_an_empty_allow_list_never_widens_access(world, empty):
    async with world.open(users={"ada": {"allow": ["q:b"]}}) as governor:
        with refused("CONFIG_INVALID", '"none"'):
            await governor.admin.update_user("ada", allow=empty)
        assert await outcome(await governor.session("s", user="ada")) == "q:b"


async def test_a_bare_model_id_edits_the_active_providers_model(world):
    harness = Harness(catalogue=lambda: {"q": ["m"]})
    async with world.open(harness, models={"p:m": {}, "q:m": {}}) as governor:
        await governor.admin.update_model("m", enabled=False)
        rows = (await governor.admin.models())["rows"]
    assert {row["route"]: row["enabled"] for row in rows} == {"p:m": True, "q:m": False}


async def test_health_warns_of_an_allow_entry_that_names_no_model(world):
    async with world.open(models={"p:large": {"quality": 90}}) as governor:
        await governor.admin.update_user("ada", allow=["large", "p:lrage"])
        (warning,) = (await governor.admin.health()).warnings
    assert warning == "users.ada.allow: no model is named 'p:lrage'; did you mean 'p:large'?"


async def test_an_export_imports_to_the_same_policy(world):
    users = {"007": {"allow": "none"}, "ada": {"allow": ["p:a"], "monthly_credits": 0.5}}
    models = {**MODELS, "r:c": {"capabilities": []}}
    async with world.open(users=users, models=models, fallback={"enabled": False}) as governor:
        assert await governor.admin.import_policy(await governor.admin.export_policy()) == 1


async def test_an_import_ends_the_notice(world):
    async with world.open():
        pass
    changed = {"models": {"x:y": {"quality": 99}}}
    async with world.open(**changed) as governor:
        (warning,) = (await governor.admin.health()).warnings
        assert "admin.import_policy()" in warning
        assert await governor.admin.import_policy(config(**changed)) == 2
        assert (await governor.admin.health()).warnings == ()
    async with world.open(**changed) as governor:
        assert governor.admin.config_notice is None
        assert await outcome(await governor.session("s")) == "x:y"


async def test_a_selection_is_stored_resumed_and_forked(world):
    async with world.open() as governor:
        session = await governor.session("s", user="ada")
        await session.select("b", expected_revision=1)
        await session.select("q:b")
        with refused("SELECTION_REVISION_CONFLICT", "revision 2"):
            await session.select("auto", expected_revision=1)
        with refused("MODEL_NOT_FOUND"):
            await session.select("nope")
    async with world.open() as governor, world.open() as other:
        session = await governor.session("s")
        fork = await session.fork("f")
        assert await outcome(session) == "q:b"
        await (await other.session("s")).select("auto")
        assert [await outcome(session), await outcome(fork)] == ["p:a", "q:b"]
        assert (session.selection_mode, session.manual_route) == ("auto", "q:b")
        assert fork.user_id == "ada"


async def test_leaving_the_choice_runs_the_default_strategy(world):
    async with world.open(routing={"default": "manual"}) as governor:
        session = await governor.session("s")
        await session.select("auto")
        assert (await call(session)).decision.routing_mode == "auto"
        await governor.admin.update_routing(routing={"default": "credit_first"})
        assert (await call(session)).decision.routing_mode == "credit_first"
