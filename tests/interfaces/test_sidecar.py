"""`governor serve`, from a client that knows only the documented frames."""

import socket
import stat
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import msgpack
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support import config

from llm_governor.protocol import wire


def frame(document):
    body = msgpack.packb(document)
    return len(body).to_bytes(4) + body


class Client:
    def __init__(self, stream):
        self.stream = stream

    def send(self, op, id, **fields):
        self.stream.write(frame({"op": op, "id": id, **fields}))
        self.stream.flush()

    def read(self):
        size = int.from_bytes(self.stream.read(4))
        return msgpack.unpackb(self.stream.read(size)) if size else None

    def ask(self, op, id, **fields):
        self.send(op, id, **fields)
        answer = self.read()
        assert answer["id"] == id
        return answer["value"] if answer["op"] == "result" else answer["code"]


@pytest.fixture
def connect(world):
    @contextmanager
    def connect(hello=True):
        with socket.socket(socket.AF_UNIX) as link:
            link.settimeout(30)
            link.connect(str(path))
            with link.makefile("rwb") as stream:
                client = Client(stream)
                assert not hello or client.ask("hello", 0, version=1)["version"] == 1
                yield client

    judge = {"llm_classifier": {"enabled": True, "provider": "p", "model": "a"}}
    policy = config(users={"ada": {"monthly_credits": 10}}, auto=judge)
    (world.folder / "governor.yml").write_text(yaml.safe_dump(policy))
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        path = Path(folder) / "s"
        command = [sys.executable, "-m", "llm_governor.cli", "serve", "--socket", path]
        with subprocess.Popen(command, cwd=world.folder, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline().startswith(b"Listening")
            assert stat.S_IMODE(path.stat().st_mode) == 0o600
            yield connect
            process.terminate()
        assert (process.returncode, path.exists()) == (0, False)


HELLO = {"session": "s", "prompt": {"text": "hello", "context_tokens": 2000}}


def test_the_attempt_loop_and_the_admin_service(world, connect):
    with connect() as client:
        assert client.ask("open", 1, session="s", user="bob")["user_id"] == "bob"
        assert client.ask("request", 1, **HELLO)["model"] == "a"
        assert client.ask("settle", 1, failure={"status": 429})["index"] == 1
        assert client.ask("settle", 1, usage={"input_tokens": 1000}, finish="stop") is None
        client.ask("request", 1, **HELLO)
        assert (
            client.ask("settle", 1, output_bytes=9, failure={"status": 500})
            == "PARTIAL_OUTPUT_NOT_RETRYABLE"
        )
        client.ask("request", 1, **HELLO)
        assert client.ask("settle", 1, sent=False) is None
        assert client.ask("select", 2, session="s", model="q:b")["manual_route"] == "q:b"
        assert client.ask("task", 2, session="s", scope="job", max_tokens=5)["tokens"] == 0
        assert client.ask("admin", 2, method="stats")["total"]["credits"] == 3.003  # with estimates
    assert [row["state"] for row in world.usage()] == [
        "failed",
        "completed",
        "failed",
        "not_dispatched",
    ]


def test_many_in_flight_cancellation_and_a_lost_connection(world, connect):
    with connect() as client:
        client.ask("open", 1, session="s", user="ada")
        client.ask("request", 1, **HELLO)
        client.send("progress", 1, output_bytes=1200)
        client.send("request", 2, **HELLO)  # this waits for the first one's hold
        client.send("cancel", 2)
        for id in range(10, 12):
            client.send("request", id, session=f"s{id}", prompt={"text": "hello"})
        assert {client.read()["id"] for _ in range(2)} == {10, 11}
    with connect() as client:
        while world.held():
            client.ask("admin", 1, method="health")
    assert sorted((row["state"], row["output_tokens"]) for row in world.usage()) == [
        ("cancelled", tokens) for tokens in (0, 0, 300)
    ]


def test_a_cancel_neither_overrides_a_settle_nor_bills_what_was_not_sent(world, connect):
    with connect() as client:
        client.ask("open", 1, session="s")
        client.ask("request", 1, **HELLO)
        client.stream.write(frame({"op": "settle", "id": 1, "usage": {"output_tokens": 9000}}))
        client.send("cancel", 1)  # in the same write
        client.ask("request", 2, **HELLO)
        client.send("cancel", 2, sent=False)
        while world.held():
            client.ask("admin", 3, method="health")
    assert [(row["state"], row["credit_nanos"] > 0) for row in world.usage()] == [
        ("completed", True),
        ("not_dispatched", False),
    ]


def test_the_harnesss_callbacks(world, connect):
    verdict = '{"task_type": "writing", "complexity": "low", "confidence": 1}'
    answers = {
        "catalogue": {"value": {"p": [{"id": "a"}]}},
        "complete": {"value": verdict, "usage": {"input_tokens": 100}},
        "append_decision": {"value": True},
    }
    with connect(hello=False) as client:
        client.send("hello", 0, version=1, callbacks=list(answers))
        heard = []
        while len(heard) < 5:
            heard.append(said := client.read())
            if said["op"] in answers:
                client.send("answer", said["id"], **answers[said["op"]])
            elif said["id"] == 0:
                client.send("request", 1, session="s", prompt={"text": "Zażółć gęślą jaźń"})
    assert [said["op"] for said in heard] == [
        "catalogue",
        "result",
        "complete",
        "append_decision",
        "result",
    ]
    assert heard[3]["decision"]["exclusions"] == [{"route": "q:b", "reason": "not_active_provider"}]
    assert world.usage()[0]["input_tokens"] == 100


def test_a_wrong_frame_fails_alone_and_a_wrong_stream_is_closed(connect):
    with connect(hello=False) as client:
        for op, fields in [("open", {"session": "s"}), ("hello", {"version": 2})]:
            assert client.ask(op, 1, **fields) == "CONFIG_INVALID"
        assert client.ask("hello", 1, version=1, recovery_owners=["x"]) == "RECOVERY_OWNER_CONFLICT"
    with connect() as client:
        for op, fields in [
            ("dance", {}),
            ("open", {"session": 7}),
            ("open", {"session": "s", "usr": "ada"}),
            ("request", {"session": "s", "providers": "p"}),
            ("request", {"session": "s", "max_output_tokens": 0}),
            ("settle", {"usage": {"input_tokens": 1.5}}),
            ("settle", {}),
            ("admin", {"method": "backup", "arguments": {"path": "x"}}),
        ]:
            assert client.ask(op, 5, **fields) == "CONFIG_INVALID"
        client.stream.write((2**31).to_bytes(4))
        client.stream.flush()
        assert "4 MiB" in client.read()["message"]
        assert client.read() is None


values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.text(max_size=5)
    | st.binary(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["text", "input_tokens", "status", 1]), inner)
    ),
    max_leaves=6,
)
FIELDS = sorted({field.name for kind in wire.OPS.values() for field in kind.__attrs_attrs__})
frames = st.builds(
    lambda op, fields: frame({"op": op, "id": 1, **fields}),
    st.sampled_from(list(wire.OPS)) | values,
    st.dictionaries(st.sampled_from(FIELDS), values, max_size=3),
)
bodies = st.binary(max_size=30) | st.sampled_from(
    [b"\x91" * 5000, b"\xdd\xff\xff\xff\xff", b"\xd4\x01\x00"]
)
garbage = bodies | bodies.map(lambda body: len(body).to_bytes(4) + body)


@settings(max_examples=400)
@given(st.lists(frames | garbage, max_size=4), st.integers(1, 50))
def test_the_decoder_gives_frames_or_one_kind_of_error_however_the_bytes_are_cut(parts, size):
    def decode(pieces):
        found, decoder = [], wire.Decoder()
        with suppress(wire.BadFrame):
            for piece in pieces:
                for item in decoder.feed(piece):
                    found.append(type(item))
        return found

    data = b"".join(parts)
    whole = decode([data])
    assert set(whole) <= {*wire.OPS.values(), wire.BadFrame}
    assert decode(data[at : at + size] for at in range(0, len(data), size)) == whole
