import anyio
import pytest
from support import Flight, call, outcome, refused, together

from llm_governor import GovernorError, ProviderError
from llm_governor.actors.classifier import Classifier

pytestmark = pytest.mark.anyio
ACTORS = ["identity", "classifier", "router", "quota", "breaker", "writer"]


@pytest.mark.parametrize("name", ACTORS)
async def test_an_actor_killed_on_every_turn_loses_and_doubles_nothing(world, name):
    async def kill_always():
        while True:
            governor.supervisor.kill(name)
            await anyio.lowlevel.checkpoint()

    async with world.open(credits={"default_monthly_credits": 20}) as governor:
        session = await governor.session("s")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(kill_always)
            results = await together(50, lambda: outcome(session))
            tasks.cancel_scope.cancel()
        restarts = governor.supervisor.restarts
    assert (results.count("p:a"), results.count("QUOTA_EXCEEDED")) == (20, 30)
    assert (world.spent(), world.held()) == (20, 0)
    assert [actor for actor in ACTORS if restarts[actor]] == [name]


async def test_the_breaker_remembers_across_a_restart(world):
    async with world.open() as governor:
        session = await governor.session("s")
        await call(session, fail={"p:a": ProviderError(429, retry_after=60)})
        governor.supervisor.kill("breaker")
        assert await outcome(session) == "q:b"
        with pytest.raises(ValueError, match="identity, classifier"):
            governor.supervisor.kill("nobody")


async def test_a_message_that_keeps_killing_its_actor_fails_alone(world, monkeypatch, caplog):
    def handle(self, message):
        if message.request.prompt.text == "poison":
            raise ZeroDivisionError(message.request.prompt.text)
        healthy(self, message)

    healthy = Classifier.handle
    monkeypatch.setattr(Classifier, "handle", handle)
    prompts = iter(["a", "b", "poison", "c", "d"])
    async with world.open() as governor:
        session = await governor.session("s")
        results = await together(5, lambda: outcome(session, next(prompts)))
    assert sorted(results) == ["GOVERNOR_UNAVAILABLE", *["p:a"] * 4]
    assert "ZeroDivisionError" in caplog.text
    assert "poison" not in caplog.text


async def test_an_actor_that_keeps_dying_closes_the_door_until_it_recovers(world, monkeypatch):
    async with world.open() as governor:
        session = await governor.session("s")
        with monkeypatch.context() as patch:
            patch.setattr(Classifier, "handle", lambda *_: 1 / 0)
            assert set(await together(20, lambda: outcome(session))) == {"GOVERNOR_UNAVAILABLE"}
            health = await governor.admin.health()
            assert not health.ok
            assert "classifier" in health.problems[0]
        with anyio.fail_after(20):
            while not (await governor.admin.health()).ok:
                await anyio.lowlevel.checkpoint()
        assert await outcome(session) == "p:a"


async def test_an_error_leaves_the_governors_block_bare(world):
    with pytest.raises(GovernorError):
        async with world.open(models={}) as governor:
            await call(await governor.session("s"))


async def test_a_full_house_refuses_at_once(world):
    async with (
        world.open(runtime={"max_in_flight": 1}) as governor,
        anyio.create_task_group() as tasks,
    ):
        session = await governor.session("s")
        flight = await tasks.start(Flight(session).run)
        with refused("GOVERNOR_UNAVAILABLE", "max_in_flight"):
            await call(session)
        await flight.end()
        await call(session)


async def test_closing_waits_for_calls_in_flight_and_refuses_the_rest(world):
    async def end_once_closing():
        assert await outcome(session) == "GOVERNOR_UNAVAILABLE"  # queued behind the hold
        await flight.end()

    async with anyio.create_task_group() as tasks:
        async with world.open(credits={"default_monthly_credits": 10}) as governor:
            session = await governor.session("s")
            flight = await tasks.start(Flight(session).run)
            tasks.start_soon(end_once_closing)
            await call(await governor.session("other", user="bob"))
        with refused("GOVERNOR_UNAVAILABLE"):
            await call(session)
    assert (world.spent(), world.held()) == (2, 0)


async def test_a_call_that_outlasts_the_close_is_charged_by_estimate(world):
    async with anyio.create_task_group() as tasks:
        async with world.open(runtime={"close_timeout_ms": 0}) as governor:
            flight = await tasks.start(Flight(await governor.session("s")).run)
        assert await flight.end() == "p:a"
    assert [(row["state"], row["estimated"]) for row in world.usage()] == [("cancelled", 1)]


async def test_a_cancelled_host_still_settles(world):
    with anyio.CancelScope() as scope:
        async with world.open() as governor, anyio.create_task_group() as tasks:
            await tasks.start(Flight(await governor.session("s")).run)
            scope.cancel()
    assert scope.cancelled_caught
    assert ([row["state"] for row in world.usage()], world.held()) == (["cancelled"], 0)
