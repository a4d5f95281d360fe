"""A chat server for many users. Each request's JWT says who pays.

To serve it for real, give `make_app` your issuer's settings and run the app with uvicorn.
"""

import math
import secrets
import time
from contextlib import asynccontextmanager

import jwt
from openai import AsyncOpenAI
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.testclient import TestClient

from llm_governor import GovernorError, open_governor
from llm_governor.harness.openai import govern
from llm_governor.simulator import Simulator

STATUSES = {"IDENTITY_REQUIRED": 401, "IDENTITY_INVALID": 401, "QUOTA_EXCEEDED": 429}
POLICY = {
    "models": {"openai:example-model": {"quality": 95}},
    "users": {"bob": {"monthly_credits": 0}},
}


async def chat(request):
    state = request.state
    session = await state.governor.session(request.path_params["id"], headers=request.headers)
    client, messages = govern(session, {"openai": state.sdk}), (await request.json())["messages"]
    reply = await client.chat.completions.create(model="auto", messages=messages)
    return JSONResponse({"user": session.user_id, "text": reply.choices[0].message.content})


async def refusal(request, error):
    headers = {"Retry-After": str(math.ceil(error.retry_after))} if error.retry_after else {}
    return JSONResponse({"code": error.code}, STATUSES.get(error.code, 503), headers)


def make_app(identity, **provider):
    @asynccontextmanager
    async def lifespan(app):
        config = {"identity": identity, **POLICY}
        async with (
            AsyncOpenAI(**provider) as sdk,
            open_governor(config, database="chat_server.db") as governor,
        ):
            yield {"governor": governor, "sdk": sdk}

    routes = [Route("/chats/{id}", chat, methods=["POST"])]
    return Starlette(routes=routes, lifespan=lifespan, exception_handlers={GovernorError: refusal})


if __name__ == "__main__":
    key = secrets.token_hex(32)
    identity = {"provider": "jwt", "jwt_issuer": "login", "jwt_audience": "chat", "jwt_key": key}
    with Simulator() as simulator:
        app = make_app(
            identity | {"jwt_algorithms": ["HS256"]}, base_url=simulator.url, api_key="-"
        )
        with TestClient(app) as browser:
            for user, chat_id in (("ada", "a1"), ("bob", "b1"), ("bob", "a1")):
                claims = {"iss": "login", "aud": "chat", "sub": user, "exp": time.time() + 60}
                response = browser.post(
                    f"/chats/{chat_id}",
                    headers={"Authorization": f"Bearer {jwt.encode(claims, key)}"},
                    json={"messages": [{"role": "user", "content": "Name three rivers."}]},
                )
                print(user, chat_id, response.status_code, response.json())
