import logging
import stat

import pytest
from support import call, outcome, refused

from llm_governor import Usage, open_governor

pytestmark = pytest.mark.anyio

CLEAN = """\
credits: {tokens_per_credit: 1000, timezone: Asia/Tokyo}
routing:
  default: quality_first
storage: {path: data/deep/ledger.db}
models:
  p:a: &base
    multiplier: 0.07
    quality: 90
  p:b:
    <<: *base
    quality: 80
    enabled: true
users:
  007: {allow: [p:b]}
  1.10: {monthly_credits: 0}
  no:
"""


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n\r\n").encode(),
        CLEAN.replace("routing", "Routing")
        .replace("quality_first", "Quality_First")
        .replace("true", "YES")
        .replace("Asia/Tokyo", "asia/tokyo")
        .encode(),
    ],
    ids=["clean", "bom", "utf-16", "crlf and empty rows", "letter case"],
)
async def test_a_file_as_people_save_it(world, saved):
    (world.folder / "governor.yml").write_bytes(saved)
    async with open_governor(world.folder / "governor.yml") as governor:
        sessions = [await governor.session(user, user=user) for user in ("007", "1.10", "no")]
        assert [await outcome(session) for session in sessions] == ["p:b", "QUOTA_EXCEEDED", "p:a"]
        made = list((world.folder / "data").rglob("*"))
        assert len(made) > 3
        assert {stat.S_IMODE(path.stat().st_mode) for path in made} == {0o600, 0o700}
    world.path = world.folder / "data/deep/ledger.db"
    assert world.spent() == 0.14


async def test_every_problem_is_reported_at_once(world):
    (world.folder / "bad.yml").write_text(
        """\
schema_version: 2
routng: {}
identity: {jwt_key: [SECRET], jwt_algorithms: [none]}
credits: {timezone: Asia/Tokio, tokens_per_credit: 1.5}
auto: {quality_threshold: {low: 99}}
storage: {enabled: false}
models:
  bare: {multiplier: 0.0000001}
  p:a: {quality: {codeing: 90, general: 101}, capabilities: [visoin], enabled: maybe}
users:
  ada: {monthly_credits: -1, allow: p:a}
  bob: {}
  bob: {}
"""
    )
    with refused("CONFIG_INVALID", "17 problems") as caught:
        async with open_governor(world.folder / "bad.yml"):
            pass
    message = str(caught.value)
    for expected in (
        "routng: unknown key; did you mean 'routing'?",
        "did you mean 'Asia/Tokyo'?",
        "models.bare: must have the form provider:model",
        "models.bare.multiplier: must be a number with at most 6 decimal places",
        "models.p:a.quality.codeing: unknown key; did you mean 'coding'?",
        "did you mean 'vision'?",
        "users.ada.monthly_credits",
        "bob: is given twice (line 13)",
    ):
        assert expected in message
    assert "SECRET" not in message
    assert not world.path.exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"models:\n\tp:a: {}", "line 2"),
        (b"users: {jos\xe9: {}}", "not UTF-8"),
        (b"- a\n- b", "must be a mapping"),
        (b"[" * 100_000, "nest"),
        (b"a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        (b"credits: {default_monthly_credits: .nan}", "must be a number"),
        (b"credits: {tokens_per_credit: '1000'}", "must be a whole number"),
    ],
    ids=range(8),
)
async def test_an_unreadable_file_names_its_cause(world, content, cause):
    if content is not None:
        (world.folder / "c.yml").write_bytes(content)
    with refused("CONFIG_INVALID", cause):
        async with open_governor(world.folder / "c.yml"):
            pass


async def test_the_defaults_and_the_typescript_governors_keys(world, monkeypatch):
    monkeypatch.chdir(world.folder)
    identity = {
        **dict.fromkeys(("header_name", "trusted_proxy", "proxy_header_name", "email_header"), "x"),
        **dict.fromkeys(("display_name_header", "jwt_issuer", "jwt_audience", "jwt_key"), "x"),
        **dict.fromkeys(
            ("jwt_key_file", "jwt_subject_claim", "jwt_header_name", "jwt_scheme"), "x"
        ),
        "jwt_algorithms": ["RS256"],
        "jwt_clock_tolerance_ms": 5,
    }
    config = {
        "identity": identity,
        "storage": {"enabled": True},
        "ui": {"enabled": True, "port": 3757},
        "compat_api": {
            "enabled": False,
            "port": 1,
            "listen": "[::1]",
            "token": "t",
            "allowed_origin": "o",
        },
        "models": {"p:a": None},
        "users": {42: {"allow": []}},
    }
    async with open_governor(config) as governor:
        session = await governor.session("s", user="42")
        with refused("MODEL_NOT_FOUND", "routing.default"):
            await call(session)
        await call(session, model="a", usage=Usage(100_000_000))
        assert await outcome(session, model="a") == "QUOTA_EXCEEDED"
    assert world.spent() == 100


async def test_the_file_seeds_the_ledger_once(world, caplog):
    async with world.open():
        pass
    async with world.open() as governor:
        assert (await governor.admin.health()).warnings == ()
    with caplog.at_level(logging.WARNING):
        async with world.open(models={"x:y": {"quality": 99}}) as governor:
            attempt = await call(await governor.session("s"))
            assert (await governor.admin.health()).warnings
    assert (attempt.route, attempt.decision.config_revision) == ("p:a", 1)
    assert "differs from the policy" in caplog.text
