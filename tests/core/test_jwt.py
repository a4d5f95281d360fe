import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from support import outcome, refused, together

pytestmark = pytest.mark.anyio

SECRET = "a-shared-secret-of-more-than-32-bytes"
KEYS = {
    "RS256": rsa.generate_private_key(65537, 2048),
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "HS256": SECRET,
}
OTHER_EC = ec.generate_private_key(ec.SECP256R1())
BASE = {"provider": "jwt", "jwt_issuer": "https://issuer.test", "jwt_audience": "agents"}


def public(algorithm):
    if algorithm == "HS256":
        return SECRET
    key = KEYS[algorithm].public_key()
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def static(algorithm, **more):
    return {**BASE, "jwt_algorithms": [algorithm], "jwt_key": public(algorithm), **more}


def bearer(world, algorithm="ES256", key=None, kid=None, life=3600, **claims):
    now = world.clock.now.timestamp()
    claims = {"iss": BASE["jwt_issuer"], "aud": "agents", "sub": "ada", "exp": now + life, **claims}
    token = jwt.encode(
        {name: value for name, value in claims.items() if value is not None},
        key or KEYS.get(algorithm),
        algorithm,
        {"kid": kid} if kid else None,
    )
    return {"Authorization": f"bearer {token}"}


@pytest.mark.parametrize("algorithm", KEYS)
async def test_a_token_binds_until_it_expires(world, algorithm):
    (world.folder / "key.pem").write_text(public(algorithm) + "\n", "utf-8-sig", newline="\r\n")
    identity = static(algorithm, jwt_key=None, jwt_key_file=world.folder / "key.pem")
    async with world.open(identity=identity) as governor:
        await governor.session("s", headers=bearer(world, algorithm, sub=42))
    async with world.open(identity=identity) as governor:
        session = await governor.session("s")
        assert (session.user_id, await outcome(session)) == ("42", "p:a")
        world.clock.advance(3600)
        assert await outcome(session) == "IDENTITY_REQUIRED"
        await governor.session("s", headers=bearer(world, algorithm, sub=42))
        assert await outcome(session) == "p:a"


async def test_each_bad_token_names_its_fault(world):
    later = world.clock.now.timestamp() + 10
    cases = [
        (bearer(world, "RS256"), "algorithm"),
        (bearer(world, "HS256"), "algorithm"),
        (bearer(world, "none"), "algorithm"),
        (bearer(world, key=OTHER_EC), "signature"),
        (bearer(world, iss="https://issuer"), "jwt_issuer"),
        (bearer(world, aud="others"), "jwt_audience"),
        (bearer(world, aud=None), "lacks"),
        (bearer(world, exp=None), "lacks"),
        (bearer(world, exp="never"), "not a number"),
        (bearer(world, exp=float("nan")), "expired"),
        (bearer(world, life=-5), "expired"),
        (bearer(world, nbf=later), "not valid yet"),
        (bearer(world, sub=["ada"]), "sub"),
        ({"authorization": "Bearer a.b.c"}, "malformed"),
        ({"authorization": "Bearer \ud800"}, "malformed"),
        ({"authorization": "Basic abc"}, "Bearer"),
        ({"authorization": "Bearer " + "a" * 10**6}, "longer"),
    ]
    async with world.open(identity=static("ES256", jwt_clock_tolerance_ms=5000)) as governor:
        for headers, fault in cases:
            with refused("IDENTITY_INVALID", fault) as caught:
                await governor.session("s", headers=headers)
            assert caught.value.__context__ is None
        for headers in ({}, bearer(world, sub="")):
            with refused("IDENTITY_REQUIRED"):
                await governor.session("s", headers=headers)
        assert world.sql("SELECT * FROM sessions") == []
        await governor.session("s", headers=bearer(world, life=-4, nbf=later - 6))


@pytest.mark.parametrize(
    ("identity", "cause"),
    [
        ({"provider": "jwt"}, "4 problems"),
        ({"provider": "header", "proxy_header_name": "x"}, "2 problems"),
        (static("RS256", jwt_algorithms=["RS256", "HS256"]), "beside a public key"),
        (static("RS256", jwt_algorithms=["HS256"]), "suits none"),
        (static("HS256", jwt_algorithms=["RS256"]), "suits none"),
        (static("RS256", jwt_key=None, jwt_key_file="missing.pem"), "No such file"),
        (static("RS256", jwt_key=None, jwt_jwks_url="http://issuer.test/keys"), "https"),
    ],
)
async def test_an_unsafe_set_up_does_not_start(world, identity, cause):
    with refused("CONFIG_INVALID", cause):
        async with world.open(identity=identity):
            pass


class Issuer(ThreadingHTTPServer):
    """A JWKS server on loopback."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.keys, self.status, self.fetches = {"one": KEYS["ES256"]}, 200, 0
        self.asked, self.gate = threading.Event(), threading.Event()
        self.gate.set()
        url = f"http://127.0.0.1:{self.server_port}/keys"
        self.identity = {**BASE, "jwt_algorithms": ["ES256", "RS256"], "jwt_jwks_url": url}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.fetches += 1
        self.server.asked.set()
        self.server.gate.wait()
        keys = [{"kty": "unheard-of"}]
        for kid, key in self.server.keys.items():
            kind = jwt.get_algorithm_by_name("RS256" if key is KEYS["RS256"] else "ES256")
            keys.append({**kind.to_jwk(key.public_key(), as_dict=True), "kid": kid})
        self.send_response(self.server.status)
        self.send_header("location", "/keys")
        self.end_headers()
        self.wfile.write(json.dumps({"keys": keys}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def issuer():
    with Issuer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.gate.set()
        server.shutdown()


async def test_keys_are_cached_rotated_and_withdrawn(world, issuer):
    async with world.open(identity=issuer.identity) as governor:
        await together(20, lambda: governor.session("s", headers=bearer(world, kid="one")))
        issuer.keys["two"] = KEYS["RS256"]
        for _ in range(20):
            with refused("IDENTITY_INVALID", "signature"):
                await governor.session("s", headers=bearer(world, "RS256", kid="two"))
        assert issuer.fetches == 1
        world.clock.advance(10)
        await governor.session("s", headers=bearer(world, "RS256", kid="two"))
        await governor.session("s", headers=bearer(world, "RS256"))
        assert issuer.fetches == 2

        del issuer.keys["one"]
        await governor.session("s", headers=bearer(world, kid="one"))
        world.clock.advance(300)
        with refused("IDENTITY_INVALID"):
            await governor.session("s", headers=bearer(world, kid="one"))


@pytest.mark.parametrize("status", [503, 302])
async def test_an_outage_refuses_new_bindings_only(world, issuer, status):
    async with world.open(identity=issuer.identity) as governor:
        session = await governor.session("s", headers=bearer(world))
        issuer.status = status
        world.clock.advance(300)
        for _ in range(5):
            with refused("IDENTITY_INVALID", "no valid key set") as caught:
                await governor.session("t", headers=bearer(world))
        assert (issuer.fetches, await outcome(session)) == (2, "p:a")
        issuer.status = 200
        world.clock.advance(caught.value.retry_after + 0.1)
        await governor.session("t", headers=bearer(world))


async def test_a_slow_fetch_holds_up_nothing_else(world, issuer):
    issuer.gate.clear()
    async with world.open(identity=issuer.identity) as g, anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: g.session("s", headers=bearer(world)))
        await anyio.to_thread.run_sync(issuer.asked.wait)
        assert await outcome(await g.session("t", user="bob")) == "p:a"
        issuer.gate.set()
    assert len(world.sql("SELECT * FROM sessions")) == 2
