from datetime import timedelta

import pytest
from support import both_databases, call, outcome, refused

from llm_governor import Extensions, Identity, Prompt

pytestmark = [pytest.mark.anyio, both_databases]


async def test_the_local_user_or_one_that_the_host_vouches_for(world):
    async with world.open(identity={"local_user_id": "me"}) as governor:
        assert (await governor.session("a")).user_id == "me"
        assert (await governor.session("b", user="ada")).user_id == "ada"


async def test_a_binding_survives_a_restart_and_keeps_others_out(world):
    async with world.open() as governor:
        await governor.session("s", user="ada")
    async with world.open() as governor:
        for other in ("bob", "Ada"):
            with refused("IDENTITY_INVALID"):
                await governor.session("s", user=other)
        with refused("IDENTITY_INVALID"):
            await governor.session("s", headers={})
        assert (await governor.session("s")).user_id == "ada"


@pytest.mark.parametrize(
    ("user", "code"),
    [
        ("", "REQUIRED"),
        ("  ", "REQUIRED"),
        ("a\nb", "INVALID"),
        ("x" * 257, "INVALID"),
        ("\ud800", "INVALID"),
        (7, "INVALID"),
    ],
    ids=range(6),
)
async def test_a_user_id_must_be_short_plain_text(world, user, code):
    async with world.open() as governor:
        with refused(f"IDENTITY_{code}"):
            await governor.session("s", user=user)


PROXY = {
    "provider": "header",
    "header_name": "X-User",
    "proxy_header_name": "X-Proxy",
    "trusted_proxy": "sesame",
    "display_name_header": "X-Name",
}
FORWARDED = {"x-user": "ada", "X-PROXY": "sesame", "x-name": "Ada L"}


@pytest.mark.parametrize("peer", ["127.0.0.1", "::1", "::ffff:127.0.0.2"])
async def test_a_trusted_proxy_names_the_user(world, peer):
    async with world.open(identity=PROXY) as governor:
        await call(await governor.session("s", headers=FORWARDED, peer=peer))
    assert world.sql("SELECT user_id, display_name FROM people") == [
        {"user_id": "ada", "display_name": "Ada L"}
    ]
    assert "Ada L" not in str(world.usage() + world.decisions())


@pytest.mark.parametrize(
    ("headers", "peer", "code"),
    [
        (FORWARDED, "203.0.113.9", "INVALID"),
        (FORWARDED, None, "INVALID"),
        (FORWARDED, "localhost", "INVALID"),
        ({"x-user": "ada"}, "::1", "INVALID"),
        ({**FORWARDED, "X-PROXY": "sésame"}, "::1", "INVALID"),
        ({**FORWARDED, "X-User": "ada"}, "::1", "INVALID"),
        ({**FORWARDED, "x-user": "bob"}, "::1", "INVALID"),
        ({**FORWARDED, "x-user": " "}, "::1", "REQUIRED"),
        ({}, "::1", "REQUIRED"),
    ],
)
async def test_a_forged_or_missing_header_opens_nothing(world, headers, peer, code):
    async with world.open(identity=PROXY) as governor:
        await governor.session("s", headers=FORWARDED, peer="::1")
        with refused(f"IDENTITY_{code}"):
            await governor.session("s", headers=headers, peer=peer)
        with refused("IDENTITY_REQUIRED"):
            await governor.session("never bound")


async def test_an_expired_binding_refuses_until_it_is_renewed_anywhere(world):
    async with world.open() as governor, world.open() as elsewhere:
        await governor.admin.bind("s", "ada", expires_at=world.clock.now + timedelta(minutes=1))
        session = await governor.session("s")
        child = await session.child("c")
        assert [await outcome(session), await outcome(child)] == ["p:a"] * 2
        world.clock.advance(60)
        assert [await outcome(session), await outcome(child)] == ["IDENTITY_REQUIRED"] * 2
        assert world.decisions()[-1]["error_code"] == "IDENTITY_REQUIRED"
        with refused("IDENTITY_REQUIRED", "expired"):
            await governor.session("s")
        await elsewhere.session("s", user="ada")
        assert (await call(child, "```c\nint x;\n```")).decision.task_type == "coding"


async def test_a_turn_keeps_its_classification_through_an_expiry(world):
    async with world.open() as governor:
        await governor.admin.bind("s", "ada", expires_at=world.clock.now + timedelta(minutes=1))
        session, step = await governor.session("s"), Prompt(tool_result=True)
        first = await call(session, "```c\nint x;\n```")
        world.clock.advance(60)
        assert await outcome(session, step) == "IDENTITY_REQUIRED"
        await governor.admin.bind("s", "ada")
        assert (await call(session, step)).decision.classification == first.decision.classification


async def test_a_revocation_anywhere_stops_a_session_and_its_descendants(world):
    async with world.open() as governor, world.open() as elsewhere:
        head = await governor.session("head", user="ada")
        child = await head.child("child")
        grandchild = await governor.session("grandchild", parent="child")
        assert await elsewhere.admin.revoke_session("child") == 2
        results = [await outcome(session) for session in (head, child, grandchild)]
        assert results == ["p:a", "IDENTITY_REQUIRED", "IDENTITY_REQUIRED"]
        for options in ({"id": "child", "user": "ada"}, {"id": "new", "parent": "child"}):
            with refused("IDENTITY_REQUIRED", "revoked"):
                await governor.session(**options)
        await elsewhere.admin.bind("child", "ada")
        assert await outcome(child) == "p:a"
        assert await elsewhere.admin.revoke_user("ada") == 2
        assert await outcome(head) == "IDENTITY_REQUIRED"


async def test_a_child_is_its_parents_users_and_no_one_elses(world):
    async with world.open() as governor:
        await governor.session("s", user="ada")
        await governor.session("bobs", user="bob")
        assert (await governor.session("c", parent="s")).user_id == "ada"
        for options in ({"id": "d", "user": "bob"}, {"id": "bobs"}):
            with refused("IDENTITY_INVALID"):
                await governor.session(**options, parent="s")
        with refused("IDENTITY_REQUIRED"):
            await governor.session("e", parent="nobody")


async def test_a_custom_provider(world):
    class Keys:
        async def identify(self, headers, peer):
            return Identity({"k": "ada", "blank": " "}[headers["x-key"]]) if headers else None

    custom = {"provider": "custom"}
    async with world.open(extensions=Extensions(identity=Keys()), identity=custom) as governor:
        assert (await governor.session("s", headers={"X-Key": "k"})).user_id == "ada"
        for headers in ({}, {"X-Key": "blank"}):
            with refused("IDENTITY_REQUIRED"):
                await governor.session("s", headers=headers)
        with refused("IDENTITY_INVALID"):
            await governor.session("t", user="bob", headers={"X-Key": "k"})
    with refused("CONFIG_INVALID", "Extensions"):
        async with world.open(identity=custom):
            pass
