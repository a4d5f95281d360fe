"""One charge that the database will not take."""

import pytest
from support import both_databases, call, on_asyncio, outcome, together

from llm_governor import Usage

pytestmark = [pytest.mark.anyio, on_asyncio, both_databases]
POISON = Usage(3000)


def reject_the_poison(world):
    when = "BEFORE INSERT ON usage_events FOR EACH ROW WHEN (new.input_tokens = 3000)"
    if world.kind == "sqlite":
        world.sql(f"CREATE TRIGGER poison {when} BEGIN SELECT RAISE(ABORT, 'no'); END")
    else:
        world.sql(
            "CREATE FUNCTION no() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE 'no'; END$$"
        )
        world.sql(f"CREATE TRIGGER poison {when} EXECUTE FUNCTION no()")


def accept_it(world):
    world.sql("DROP TRIGGER poison" + (" ON usage_events" if world.kind == "postgres" else ""))


async def spent_by(governor, user):
    (budget,) = await governor.admin.budgets(user=user)
    return budget["spent_credits"], budget["held_credits"]


async def test_it_is_set_aside_and_reported_while_the_others_go_on(world):
    async with world.open(credits={"default_monthly_credits": 10_000}) as governor:
        ada, bob = [await governor.session(name, user=name) for name in ("ada", "bob")]
        reject_the_poison(world)
        calls = iter(
            [
                *[outcome(bob) for _ in range(5)],
                outcome(ada, usage=POISON),
                *[outcome(bob) for _ in range(5)],
            ]
        )
        assert await together(11, lambda: next(calls)) == ["p:a"] * 11  # they share a commit
        assert [await outcome(ada), await outcome(bob)] == ["p:a"] * 2

        health = await governor.admin.health()
        assert (health.ok, health.set_aside_charges, health.unstored_charges) == (True, 1, 0)
        assert "set aside" in "".join(health.warnings)
        assert (len(world.sql("SELECT * FROM set_aside_charges")), len(world.usage())) == (1, 12)
        assert [await spent_by(governor, user) for user in ("ada", "bob")] == [(4, 0), (11, 0)]
        assert (await governor.admin.verify()).differences == ()

        accept_it(world)
        health = await governor.admin.health()
        assert (health.set_aside_charges, health.worker_restarts) == (0, 0)
        assert "set aside" not in "".join(health.warnings)
        assert (await governor.admin.verify()).differences == ()
    assert (len(world.usage()), world.spent(), world.held()) == (13, 15, 0)


async def test_it_counts_against_the_quota_until_a_later_opening_stores_it(world):
    users = {"ada": {"monthly_credits": 3}}
    async with world.open(users=users) as governor:
        reject_the_poison(world)
        await call(await governor.session("s", user="ada"), usage=POISON)
    async with world.open(users=users) as governor:
        assert await outcome(await governor.session("s")) == "QUOTA_EXCEEDED"
        assert ((await governor.admin.health()).set_aside_charges, world.usage()) == (1, [])
    accept_it(world)
    async with world.open(users=users) as governor:
        assert [(row["state"], row["input_tokens"]) for row in world.usage()] == [
            ("completed", 3000)
        ]
        assert (await governor.admin.verify()).differences == ()
    assert (world.sql("SELECT * FROM set_aside_charges"), world.spent()) == ([], 3)
