"""Hashes and fingerprints outlive new fields, and our values cross to the worker unchanged."""

import sqlite3
import threading
from decimal import Decimal
from hashlib import sha256

import attrs
import pytest
import rfc8785
from support import refused

from llm_governor import Code, Usage
from llm_governor.protocol import canonical
from llm_governor.protocol.config import fingerprint, policy
from llm_governor.protocol.config.schema import Place, Unquoted
from llm_governor.protocol.config.settings import StorageSettings, parse_config
from llm_governor.protocol.decision import FIELDS, Candidate, CandidateSet
from llm_governor.protocol.errors import Refusal
from llm_governor.protocol.quota.accounts import Account, Balance
from llm_governor.protocol.quota.periods import Period
from llm_governor.storage import serial
from llm_governor.storage.backends.location import Location
from llm_governor.storage.backends.sqlite.connection import SqliteDb
from llm_governor.storage.worker.connection import Connection

ROW = dict.fromkeys(FIELDS, 1)


def test_the_newest_hash_version_covers_every_field_of_a_decision():
    assert canonical.HASH_VERSIONS[-1] == set(FIELDS)
    assert canonical.hash_row(ROW) == sha256(rfc8785.dumps(ROW)).hexdigest()


def test_a_new_column_changes_no_old_hash_and_is_covered_in_new_rows(monkeypatch):
    old = canonical.hash_row(ROW)
    monkeypatch.setattr(canonical, "HASH_VERSIONS", [*canonical.HASH_VERSIONS, {*FIELDS, "pool"}])
    assert canonical.hash_row({**ROW, "pool": None}) == old
    assert len({old, *(canonical.hash_row({**ROW, "pool": name}) for name in "ab")}) == 3


def policy_of(**config):
    return parse_config(config, "", Place()).policy


@pytest.mark.parametrize("version", [1, 2])
def test_a_new_policy_key_changes_no_fingerprint_until_it_is_set(version):
    @attrs.frozen
    class Breaker(policy.Breaker):
        jitter_ms: int = 0

    def later(**keys):
        return policy.Policy(rules=policy.Rules(breaker=Breaker(cooldown_ms=5, **keys)))

    today = policy_of(breaker={"cooldown_ms": 5})
    stored = fingerprint.fingerprint(today)
    if version == 1:  # as the release with schema 2 computed it
        stored = "e34b46680d003a1273095a5c48be3efd9d230acc02d3d0434facfae0ab668ba4"
    assert fingerprint.matches(stored, today)
    assert fingerprint.matches(stored, later())
    assert not fingerprint.matches(stored, later(jitter_ms=1))
    assert not fingerprint.matches(stored, policy_of())


def test_a_fingerprint_is_of_the_meaning():
    def of(**config):
        return fingerprint.fingerprint(policy_of(**config))

    assert of(models={"p:a": {"multiplier": 2}}) == of(
        models={"p:a": {"multiplier": 2.0, "enabled": True}}
    )
    assert len({of(), of(users={"ada": {}}), of(users={"ada": {"allow": "none"}})}) == 3


@pytest.mark.parametrize(
    "value",
    [
        [(), [], frozenset("a"), {"k": (1, [2.5, None])}, b"\0", "\ud800", 2**70, Decimal("0.07")],
        {Account("user", "ada", Period("day", "2027-01-02")): Balance(spent=1)},
        Refusal(Code.FORBIDDEN, "no"),
        policy_of(users={"ada": {"allow": ["a"]}}, groups={"g": {"daily_credits": 1.5}}).rules,
    ],
)
def test_a_value_comes_back_with_its_types(value):
    assert repr(serial.unpack(serial.pack(value))) == repr(value)


def test_a_hosts_subclass_goes_as_its_base_and_anything_else_is_refused():
    class Counted(Usage):
        pass

    assert serial.unpack(serial.pack([Counted(1), Unquoted("1")])) == [Usage(1), "1"]
    with pytest.raises(TypeError, match="object cannot be sent"):
        serial.pack(object())


def test_a_class_with_other_fields_is_another_releases():
    packed = serial.pack(Usage(1))
    checksum = packed.partition(b":Usage ")[2][:4]
    with pytest.raises(serial.ReleaseChanged):
        serial.unpack(packed.replace(checksum, b"zzzz"))


def test_an_old_sqlite_is_refused_at_opening(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with refused("GOVERNOR_STORAGE_UNAVAILABLE", r"needs SQLite 3\.35\.0 or later"):
        Location(str(tmp_path / "governor.db")).backend(StorageSettings(), create=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_aiosqlite_runs_a_whole_function_on_the_connections_thread(tmp_path):
    (path := tmp_path / "any.db").touch()
    connection = Connection(lambda: SqliteDb(path, write=True))
    await connection.open()
    thread, two = await connection.run(
        lambda db: (threading.current_thread(), db.value("SELECT 2"))
    )
    await connection.close()
    assert (two, thread is threading.current_thread(), thread.is_alive()) == (2, False, False)


def test_a_ranking_crosses_to_the_worker_once_in_a_frame():
    one, other = (CandidateSet.of([Candidate(route, 90, 1)], []) for route in ("p:a", "q:b"))
    sets = [one, other, other, one, *[other] * 100]
    body = serial.pack(sets)
    assert [each.ranking for each in serial.unpack(body)] == [each.ranking for each in sets]
    assert (body.count(b"p:a"), body.count(b"q:b")) == (1, 1)
