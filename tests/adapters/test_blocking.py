import gc
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from support import config, refused
from support.adapters import clients

from llm_governor import GovernorError, Harness, Principal, ProviderError, Usage, blocking
from llm_governor.harness import anthropic, openai
from llm_governor.simulator import Reply

HELLO = [{"role": "user", "content": "hello"}]


def opened(world, **sections):
    return blocking.open_governor(config(**sections), database=world.path, clock=world.clock)


def call(session):
    try:
        for attempt in session.request("hello"):
            with attempt:
                if attempt.route == "p:a":
                    raise ProviderError(503)
                attempt.report(Usage(1000))
    except GovernorError as error:
        return error.code
    return attempt.route


def test_many_threads_share_one_quota(world):
    threads = threading.active_count()
    with opened(world) as governor, ThreadPoolExecutor(16) as pool:
        assert governor.admin.update_user("ada", monthly_credits=10) == 2
        session = governor.session("s", user="ada")
        task = session.task("job")
        results = Counter(pool.map(call, [session.child(f"c{n}") for n in range(60)]))
        assert (results, task.status().tokens) == ({"q:b": 10, "QUOTA_EXCEEDED": 50}, 10_000)
    assert call(session) == "GOVERNOR_UNAVAILABLE"
    assert (world.spent(), world.held()) == (10, 0)
    assert threading.active_count() <= threads


def test_every_way_out_of_the_loop_settles(world):
    with pytest.raises(KeyboardInterrupt), opened(world) as governor:
        session = governor.session("s")
        for _ in session.request("hello"):
            break
        with refused("MODEL_NOT_FOUND"):
            session.select("nope")
        for attempt in session.request("hello"):
            with attempt:
                attempt.output("word" * 10)
                raise KeyboardInterrupt
    assert sorted(row["state"] for row in world.usage()) == ["cancelled", "not_dispatched"]


@pytest.mark.parametrize("how", ["break", "dropped", "helper", "anthropic's helper"])
def test_a_blocking_stream_that_is_left_is_settled_and_closed(world, simulator, how):
    simulator.default = Reply(fault="hang", fault_after=5)
    adapter, protocol = (anthropic, "anthropic") if "anthropic" in how else (openai, "chat")
    with opened(world) as governor, clients(protocol, simulator.url, blocking=True) as sdk:
        client = adapter.govern(governor.session("s"), {"p": sdk})
        methods = client.messages if adapter is anthropic else client.chat.completions
        if "helper" in how:
            with methods.stream(messages=HELLO, max_tokens=99) as stream:
                next(stream)
        elif how == "break":
            for _ in (stream := methods.create(messages=HELLO, stream=True)):
                break
        else:
            methods.create(messages=HELLO, stream=True)
        assert simulator.calls[0].hung_up.wait(20)
    assert [(row["state"], row["estimated"]) for row in world.usage()] == [("cancelled", 1)]


def test_a_blocking_client_makes_the_classifiers_call(world, simulator):
    auto = {"llm_classifier": {"enabled": True, "provider": "p", "model": "judge"}}
    with opened(world, auto=auto) as governor, clients("chat", simulator.url, blocking=True) as sdk:
        openai.govern(governor.session("s"), {"p": sdk}).responses.create(input="Zażółć gęślą")
    assert simulator.models_called == ["judge", "a"]
    assert world.spent() == simulator.tokens_served / 1000


def test_a_narrowed_admin_and_a_subscription_block_too(world):
    with (
        blocking.open_governor(config(), database=world.path) as governor,
        governor.subscribe() as events,
    ):
        manager = governor.admin.acting_as(Principal("bob", ["governor.manage"]))
        assert manager.update_user("ada", monthly_credits=0) == 2
        with refused("QUOTA_EXCEEDED"):
            next(iter(governor.session("s", user="ada").request("hello")))
        assert next(iter(events)).decision.error_code == "QUOTA_EXCEEDED"


@pytest.mark.parametrize("dropped", ["stream", "generator"])
def test_what_the_collector_finalizes_on_the_governors_thread_is_settled(world, simulator, dropped):
    def generator():
        for attempt in session.request("hello"):
            with attempt:
                attempt.output("some")
                yield

    async def catalogue():
        gc.collect()
        return {"p": []}

    options = {"database": world.path, "harness": Harness(catalogue=catalogue)}
    with (
        blocking.open_governor(config(), **options) as g,
        clients("chat", simulator.url, True) as sdk,
    ):
        session = g.session("s")
        create = openai.govern(session, {"p": sdk}).chat.completions.create
        cycle = [create(messages=HELLO, stream=True) if dropped == "stream" else generator()]
        cycle.append(cycle)
        next(cycle[0])
        del cycle
        while not world.usage():
            g.refresh_catalogue()
    assert [(row["state"], row["estimated"]) for row in world.usage()] == [("cancelled", 1)]


def test_leaving_a_streams_block_at_the_finish_reason_is_charged_exactly(world, simulator):
    simulator.default = Reply(input_tokens=5000, output_tokens=2, chunk_delay=0.02)
    with opened(world) as governor, clients("chat", simulator.url, True) as sdk:
        create = openai.govern(governor.session("s"), {"p": sdk}).chat.completions.create
        with create(messages=HELLO, stream=True) as stream:
            next(chunk for chunk in stream if chunk.choices[0].finish_reason)
        assert [(row["input_tokens"], row["estimated"]) for row in world.usage()] == [(5000, 0)]


def test_each_anthropic_client_keeps_its_own_time_out(world, simulator):
    simulator.default = Reply(fault="hang")
    usual, hasty = (clients("anthropic", simulator.url, True, **o) for o in ({}, {"timeout": 0.05}))
    with opened(world) as governor, usual, hasty:
        create = anthropic.govern(governor.session("s"), {"p": usual, "q": hasty}).messages.create
        with pytest.raises(Exception, match="timed out"):
            create(model="q:b", messages=HELLO, max_tokens=9)


def test_the_supervisor_kills_an_actor_from_any_thread(world):
    with opened(world) as governor:
        session = governor.session("s")
        governor.supervisor.kill("router")
        assert (call(session), governor.supervisor.restarts["router"]) == ("q:b", 1)
        with pytest.raises(ValueError, match="no actor"):
            governor.supervisor.kill("nobody")


def test_an_async_callback_that_uses_the_blocking_governor_is_told_so(world):
    async def catalogue():
        for governor in governors:
            with pytest.raises(RuntimeError, match="async callback") as caught:
                governor.admin.revision()
            errors.append(caught.value)
        return {"p": []}

    governors, errors, harness = [], [], Harness(catalogue=catalogue)
    with blocking.open_governor(config(), database=world.path, harness=harness) as governor:
        governors.append(governor)
        governor.refresh_catalogue()
    assert len(errors) == 1


def test_closing_a_generator_settles_its_attempt_before_it_returns(world):
    def generator():
        for attempt in governor.session("s").request("hello"):
            with attempt:
                attempt.output("some")
                yield

    with opened(world) as governor:
        next(suspended := generator())
        suspended.close()
        assert [row["state"] for row in world.usage()] == ["cancelled"]


def test_a_stream_in_a_generator_that_is_collected_on_the_governors_thread(world, simulator):
    def generator():
        with client.chat.completions.create(messages=HELLO, stream=True) as stream:
            while True:
                yield next(stream)

    async def catalogue():
        held.clear()
        return {"p": []}

    simulator.default, held = Reply(fault="hang", fault_after=5), []
    options = {"database": world.path, "harness": Harness(catalogue=catalogue)}
    with (
        blocking.open_governor(config(), **options) as governor,
        clients("chat", simulator.url, True) as sdk,
    ):
        client = openai.govern(governor.session("s"), {"p": sdk})
        held.append(generator())
        next(held[0])
        governor.refresh_catalogue()
        assert simulator.calls[0].hung_up.wait(20)
    assert [(row["state"], row["estimated"]) for row in world.usage()] == [("cancelled", 1)]


def test_a_blocking_stream_whose_loop_was_left_does_not_pass_for_complete(world, simulator):
    with opened(world) as governor, clients("chat", simulator.url, True) as sdk:
        create = openai.govern(governor.session("s"), {"p": sdk}).chat.completions.create
        for _ in (stream := create(messages=HELLO, stream=True)):
            break
        with pytest.raises(RuntimeError, match="loop was left"):
            next(stream)
        stream.close()
        assert [row["state"] for row in world.usage()] == ["cancelled"]


def test_another_thread_closes_a_stream_that_is_being_read(world, simulator):
    def close_during_fallback(body):
        stream.close()
        return Reply()

    simulator.once("a", Reply(fault="drop"))
    simulator.once("b", close_during_fallback)
    with opened(world) as governor, clients("chat", simulator.url, True) as sdk:
        client = openai.govern(governor.session("s"), {"p": sdk, "q": sdk})
        stream = client.chat.completions.create(messages=HELLO, stream=True)
        assert list(stream) == []
    assert [row["state"] for row in world.usage()] == ["failed", "cancelled"]


@pytest.mark.parametrize("during", ["opening", "a call"])
def test_ctrl_c_ends_a_wait_for_the_governor(world, during):
    async def catalogue():
        if not answers:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            await anyio.sleep_forever()
        return answers.pop()

    answers, harness = [] if during == "opening" else [{"p": []}], Harness(catalogue=catalogue)
    with (
        pytest.raises(KeyboardInterrupt),
        blocking.open_governor(config(), database=world.path, harness=harness) as governor,
    ):
        governor.refresh_catalogue()
    assert "llm-governor" not in [thread.name for thread in threading.enumerate()]
