import json

import httpx2
import pytest
from interfaces.test_admin import matrix
from starlette.applications import Starlette
from starlette.routing import Mount
from support import refused, sdk_warnings

from llm_governor import Principal
from llm_governor.admin import CAPABILITIES
from llm_governor.web import create_app

pytestmark = pytest.mark.anyio
JSON = {"content-type": "application/json"}


def client(governor, **options):
    async def resolve(request):
        granted = request.headers.get("x-granted")
        return Principal("ops", granted.split()) if granted else None

    app = Starlette(routes=[Mount("/ops", create_app(governor.admin, resolve, **options))])
    headers = {"x-granted": " ".join(CAPABILITIES)}
    return httpx2.AsyncClient(
        transport=httpx2.ASGITransport(app), base_url="http://t/ops/", headers=headers
    )


async def test_the_capability_matrix_and_its_description(world):
    async with world.open() as governor, client(governor) as http:
        paths = (await http.get("openapi.json")).json()["paths"]
        for needed, methods in (await matrix(governor)).items():
            for name, arguments in methods.items():
                statuses = [
                    (
                        await http.post(
                            f"api/{name}", json=arguments, headers={"x-granted": granted}
                        )
                    ).status_code
                    for granted in ("", " ".join(set(CAPABILITIES) - {needed}), needed)
                ]
                assert statuses == ([401, 404, 404] if name == "backup" else [401, 403, 200]), name
                if name != "backup":
                    assert needed in paths.pop(f"/api/{name}")["post"]["description"]
        assert paths == {}


@pytest.mark.parametrize(
    ("method", "body", "status", "cause"),
    [
        ("usage", b"{", 400, "not JSON"),
        ("usage", b"[]", 400, "JSON object"),
        ("update_routing", b'{"a":' * 40 + b"1" + b"}" * 40, 400, "32 levels"),
        ("usage", b" " * 300_000, 413, "256 KiB"),
        ("usage", b'{"limit": "5"}', 400, "limit must be int"),
        ("usage", b'{"principal": "root"}', 400, "unexpected"),
        ("explain", b"{}", 400, "request_id"),
        ("import_policy", b'{"config": "/etc/hostname"}', 400, "config must be dict"),
        ("update_user", b'{"user_id": "a", "allow": []}', 400, "is empty"),
        ("update_user", b'{"user_id": "a", "expected_revision": 9}', 409, "revision 1"),
        ("acting_as", b"{}", 404, "no such method"),
    ],
    ids=range(11),
)
@sdk_warnings
async def test_an_error_has_a_code_an_id_and_a_cause(world, method, body, status, cause):
    async with world.open() as governor, client(governor) as http:
        response = await http.post(f"api/{method}", content=body, headers=JSON)
    error = response.json()["error"]
    assert (response.status_code, error.keys()) == (status, {"code", "message", "request_id"})
    assert cause in error["message"]


async def test_no_other_site_can_call_it_or_read_it(world):
    elsewhere = {"origin": "https://elsewhere.test"}
    async with world.open() as governor:
        async with client(governor) as http:
            form = await http.post("api/revoke_user", content=json.dumps({"user_id": "a"}))
            assert form.status_code == 415
            response = await http.post("api/revision", json={}, headers=elsewhere)
            assert "access-control-allow-origin" not in response.headers
            assert "default-src 'none'" in (await http.get("")).headers["content-security-policy"]
            assert (await http.get("..%2Fgovernor.py")).status_code == 404
        async with client(governor, allowed_origin=elsewhere["origin"]) as http:
            response = await http.post("api/revision", json={}, headers=elsewhere)
            assert response.headers["access-control-allow-origin"] == elsewhere["origin"]
        with refused("CONFIG_INVALID", "one origin"):
            client(governor, allowed_origin="*")
