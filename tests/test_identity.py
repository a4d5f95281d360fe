import pytest
from support import refused

pytestmark = pytest.mark.anyio


async def test_the_local_user_or_one_that_the_host_vouches_for(world):
    async with world.open(identity={"local_user_id": "me"}) as governor:
        assert (await governor.session("a")).user_id == "me"
        assert (await governor.session("b", user="ada")).user_id == "ada"


async def test_a_binding_survives_a_restart_and_keeps_others_out(world):
    async with world.open() as governor:
        await governor.session("s", user="ada")
    async with world.open() as governor:
        for other in ("bob", "Ada", None):
            with refused("IDENTITY_INVALID"):
                await governor.session("s", user=other)
        assert (await governor.session("s", user="ada")).user_id == "ada"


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
