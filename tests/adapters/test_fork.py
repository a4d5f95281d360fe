"""A forked child uses the blocking governor that it inherited."""

import gc
import multiprocessing
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import timedelta

import httpx2
import pytest
import yaml
from support import TESTS, config, refused
from support.adapters import clients

from llm_governor import Principal, Usage, blocking
from llm_governor.harness import anthropic, openai
from llm_governor.simulator import Reply

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
FORK = multiprocessing.get_context("fork")
HELLO = [{"role": "user", "content": "hello"}]
RICH = {"credits": {"default_monthly_credits": 10**6}}
PATIENCE = 60
inherited = {}


def opened(world, **sections):
    return blocking.open_governor(config(**sections), database=world.path, clock=world.clock)


def call(request):
    for attempt in request:
        with attempt:
            attempt.report(Usage(1000))
    return attempt.route


@contextmanager
def forked(work):
    """Runs `work` in a child, which ends by `os._exit`. A failure there fails the test."""
    child = FORK.Process(target=work)
    child.start()
    try:
        yield
        child.join(PATIENCE)
        assert child.exitcode == 0
    finally:
        child.kill()
        child.join()


def in_child(work):
    with forked(work):
        pass


def echo(body):
    return Reply(text=body["messages"][0]["content"])


def ask(client, word, stream=False):
    """The simulator echoes, so a reply that went to the wrong process shows."""
    said = [{"role": "user", "content": word}]
    reply = client.chat.completions.create(messages=said, stream=stream)
    if stream:
        assert "".join(chunk.choices[0].delta.content or "" for chunk in reply) == word
    else:
        assert reply.choices[0].message.content == word


def assert_exact(world, simulator, calls):
    assert len(world.usage()) == len(simulator.calls) == calls
    assert (world.spent(), world.held()) == (simulator.tokens_served / 1000, 0)


def test_everything_inherited_works_in_a_child_and_in_its_child(world):
    def grandchild():
        assert call(session.request("hello")) == "q:b"

    def child():
        assert (session.user_id, session.manual_route, events.dropped) == ("ada", "q:b", 0)
        assert call(request) == "q:b"
        assert next(events).decision.session_id == "s"
        assert (earlier.status().tokens, task.status().tokens) == (0, 1000)
        call(governor.session("new", user="bob").request("hello"))
        assert len(reader.usage().rows) == 2
        with refused("FORBIDDEN"):
            reader.update_user("ada", monthly_credits=1)
        governor.supervisor.kill("router")
        in_child(grandchild)

    with opened(world) as governor, governor.subscribe() as events:
        session = governor.session("s", user="ada")
        session.select("q:b")
        reader = governor.admin.acting_as(Principal("eve", ["governor.read"]))
        request, earlier, task = session.request("hello"), session.task("old"), session.task("job")
        in_child(child)
        call(session.request("hello"))
        assert (earlier.status().tokens, task.status().tokens) == (0, 3000)
        assert governor.supervisor.restarts["router"] == 0
        assert governor.admin.verify().ok
    assert [row["user_id"] for row in world.usage()] == ["ada", "bob", "ada", "ada"]


@pytest.mark.parametrize("ending", ["expired", "revoked", "deleted"])
def test_a_child_does_not_renew_a_binding(world, ending):
    def child():
        if ending == "expired":
            call(session.request("hello"))
            world.clock.advance(120)
        with pytest.raises(Exception, match="IDENTITY_"):
            call(session.request("hello"))

    with opened(world, retention={"session_days": 1}) as governor:
        governor.admin.bind("s", "ada", expires_at=world.clock.now + timedelta(seconds=60))
        session = governor.session("s")
        if ending == "revoked":
            governor.admin.revoke_user("ada")
        elif ending == "deleted":
            world.clock.advance(3 * 86400)
            governor.admin.prune()
        in_child(child)
    assert world.column("SELECT user_id FROM sessions") == ([] if ending == "deleted" else ["ada"])


@pytest.mark.parametrize("source", ["file", "mapping", "database"])
def test_paths_are_resolved_at_the_first_open(world, monkeypatch, source):
    def child():
        os.chdir("elsewhere")
        call(governor.session("s").request("hello"))

    monkeypatch.chdir(world.folder)
    (world.folder / "elsewhere").mkdir()
    (world.folder / "governor.yml").write_text(yaml.safe_dump(config()))
    with blocking.open_governor(
        "governor.yml" if source == "file" else config(),
        database="governor.db" if source == "database" else None,
    ) as governor:
        (world.folder / "governor.yml").unlink()
        in_child(child)
    assert (world.spent(), list((world.folder / "elsewhere").iterdir())) == (1, [])


def test_threads_that_make_first_use_at_once_share_one_governor(world):
    def first_use(_):
        barrier.wait()
        return call(session.request("hello"))

    def child():
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(first_use, range(8)))
        assert [thread.name for thread in threading.enumerate()].count("llm-governor") == 1

    barrier = threading.Barrier(8)
    with opened(world) as governor:
        session = governor.session("s")
        in_child(child)
    assert world.spent() == 8


@pytest.mark.parametrize("worker", ["process", "thread"])
def test_a_child_goes_on_after_its_parent_has_closed(world, worker):
    def child():
        call(session.request("hello"))
        began.set()
        assert closed.wait(PATIENCE)
        call(session.request("hello"))

    began, closed = FORK.Event(), FORK.Event()
    with ExitStack() as children:
        with opened(world, storage={"worker": worker}) as governor:
            session = governor.session("s")
            children.enter_context(forked(child))
            assert began.wait(PATIENCE)
        closed.set()
    assert world.spent() == 2


def test_a_governor_that_was_closed_stays_closed_in_a_child(world):
    def child():
        with refused("GOVERNOR_UNAVAILABLE"):
            governor.session("s")

    with opened(world) as governor:
        pass
    in_child(child)


def test_an_attempt_in_flight_belongs_to_the_parent(world):
    def child():
        for use in (
            lambda: attempt.report(Usage(5000)),
            lambda: attempt.output("some"),
            attempt.abandon,
            lambda: attempt.__exit__(None, None, None),
            lambda: next(attempts),
        ):
            with refused("GOVERNOR_UNAVAILABLE", "belongs to the parent"):
                use()
        assert not attempt.__exit__(SystemExit, SystemExit(), None)
        call(session.request("hello"))

    with opened(world) as governor:
        session = governor.session("s")
        with next(attempts := iter(session.request("hello"))) as attempt:
            in_child(child)
            attempt.report(Usage(2000))
    assert [(row["state"], row["input_tokens"]) for row in world.usage()] == [
        ("completed", 1000),
        ("completed", 2000),
    ]


@pytest.mark.parametrize("protocol", ["chat", "anthropic"])
def test_a_stream_in_flight_belongs_to_the_parent(world, simulator, protocol):
    def child():
        with refused("GOVERNOR_UNAVAILABLE", "belongs to the parent"):
            next(streams[0])
        streams[0].close()
        streams.clear()
        gc.collect()
        list(create(messages=HELLO, max_tokens=999, stream=True))

    simulator.default = Reply(output_tokens=500)
    with opened(world) as governor, clients(protocol, simulator.url, blocking=True) as sdk:
        session = governor.session("s")
        if protocol == "chat":
            create = openai.govern(session, {"p": sdk}).chat.completions.create
        else:
            create = anthropic.govern(session, {"p": sdk}).messages.create
        streams = [create(messages=HELLO, max_tokens=999, stream=True) for _ in range(2)]
        next(streams[0])
        in_child(child)
        assert all(len(list(stream)) >= 500 for stream in streams)
    assert {row["state"] for row in world.usage()} == {"completed"}
    assert_exact(world, simulator, 3)


@pytest.mark.parametrize("protocol", ["chat", "anthropic"])
def test_a_child_does_not_send_on_its_parents_connection(world, simulator, protocol):
    def note_port(response):
        ports.append(response.extensions["network_stream"].get_extra_info("client_addr")[1])

    def send():
        methods.create(messages=HELLO, max_tokens=99)

    def child():
        send()
        assert ports[1] != ports[0]

    ports = []
    http = httpx2.Client(event_hooks={"response": [note_port]})
    with opened(world) as governor, clients(protocol, simulator.url, True, http_client=http) as sdk:
        adapter = openai if protocol == "chat" else anthropic
        client = adapter.govern(governor.session("s"), {"p": sdk})
        methods = client.chat.completions if protocol == "chat" else client.messages
        send()
        in_child(child)
        send()
    assert ports[1] == ports[0]


def ask_in_pool(number):
    ask(inherited["client"], f"word{number}", stream=number % 2 == 1)


def test_a_pool_of_forked_workers_is_charged_exactly(world, simulator, monkeypatch):
    simulator.default = echo
    with opened(world, **RICH) as governor, clients("chat", simulator.url, blocking=True) as sdk:
        monkeypatch.setitem(inherited, "client", openai.govern(governor.session("s"), {"p": sdk}))
        ask_in_pool(0)
        with FORK.Pool(3, maxtasksperchild=10) as pool:
            pool.map_async(ask_in_pool, range(60), chunksize=1).get(PATIENCE)
        ask_in_pool(1)
    assert_exact(world, simulator, 62)


def test_forking_while_other_threads_call(world, simulator):
    def load(name):
        calls = 0
        while not done.is_set():
            ask(client, f"{name}-{calls}", stream=calls % 2 == 1)
            calls += 1
        return calls

    def child():
        for stream in (False, True):
            ask(client, f"child-{os.getpid()}", stream)

    simulator.default, done = echo, threading.Event()
    with (
        opened(world, **RICH) as governor,
        clients("chat", simulator.url, blocking=True) as sdk,
        ThreadPoolExecutor(4) as pool,
    ):
        client = openai.govern(governor.session("s"), {"p": sdk})
        child()  # so that no thread is in the middle of one of the SDK's lazy imports
        loads = [pool.submit(load, f"thread{number}") for number in range(4)]
        try:
            for _ in range(8):
                in_child(child)
        finally:
            done.set()
        calls = sum(each.result() for each in loads)
        assert governor.admin.verify().ok
    assert_exact(world, simulator, calls + 18)


PROGRAM = """
import atexit, gc, os, sys
from contextlib import ExitStack
from llm_governor import Usage, blocking

def call():
    for attempt in session.request("hello"):
        with attempt:
            attempt.report(Usage(1000))

ending, is_used = sys.argv[1], sys.argv[2] == "used"
stack = ExitStack()
governor = stack.enter_context(blocking.open_governor("governor.yml"))
session = governor.session("s")
for attempt in session.request("hello"):
    with attempt:
        if not (child := os.fork()):
            if is_used:
                call()
            if ending == "atexit":
                atexit.register(stack.close)
            elif ending == "leaves the block":
                stack.close()
            elif ending == "drops everything":
                del stack, governor, session
                gc.collect()
            (os._exit if ending == "os._exit" else sys.exit)(0)
        assert os.waitpid(child, 0)[1] == 0
        attempt.report(Usage(1000))
call()
stack.close()
"""


@pytest.mark.parametrize("use", ["used", "unused"])
@pytest.mark.parametrize(
    "ending", ["leaves the block", "atexit", "sys.exit", "drops everything", "os._exit"]
)
def test_however_a_child_ends_its_parent_goes_on(world, ending, use):
    (world.folder / "governor.yml").write_text(yaml.safe_dump(config()))
    command = [sys.executable, "-c", PROGRAM, ending, use]
    ran = subprocess.run(command, cwd=world.folder, capture_output=True, timeout=PATIENCE)
    assert (ran.returncode, ran.stderr.decode()) == (0, "")
    assert [row["state"] for row in world.usage()] == ["completed"] * (3 if use == "used" else 2)


def test_gunicorn_with_preload_is_charged_exactly(world, simulator):
    def get(number):
        reply = browser.get(f"/word{number}", headers={"connection": "close"})
        assert reply.text == f"word{number}"
        return reply.headers["x-pid"]

    simulator.default = echo
    (world.folder / "governor.yml").write_text(yaml.safe_dump(config(**RICH)))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = subprocess.Popen(
            [
                *(sys.executable, "-m", "gunicorn", "--preload", "--no-control-socket"),
                *("--workers", "3", "--max-requests", "15", "--pythonpath", TESTS / "support"),
                *("--bind", f"fd://{listener.fileno()}", f"wsgi_app:create({simulator.url!r})"),
            ],
            cwd=world.folder,
            pass_fds=[listener.fileno()],
        )
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        with httpx2.Client(base_url=address, timeout=PATIENCE) as browser:
            with ThreadPoolExecutor(6) as pool:
                workers = set(pool.map(get, range(90)))
            server.terminate()
        assert server.wait(PATIENCE) == 0
    finally:
        server.terminate()
        server.wait()
    assert len(workers) >= 6
    assert_exact(world, simulator, 91)
