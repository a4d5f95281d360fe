"""Bind a session to the user of a JWT."""

import secrets
import time

import anyio
import jwt

from llm_governor import GovernorError, Usage, open_governor

SECRET = secrets.token_hex(32)
CONFIG = {
    "identity": {
        "provider": "jwt",
        "jwt_issuer": "login",
        "jwt_audience": "agents",
        "jwt_algorithms": ["HS256"],
        "jwt_key": SECRET,
    },
    "models": {"acme:large": {}},
}


async def ask(session):
    async for attempt in session.request("Hello", model="acme:large"):
        async with attempt:
            attempt.report(Usage(input_tokens=5, output_tokens=9))


async def main():
    claims = {"iss": "login", "aud": "agents", "sub": "ada", "exp": time.time() + 600}
    headers = {"Authorization": f"Bearer {jwt.encode(claims, SECRET)}"}
    async with open_governor(CONFIG, database="identity.db") as governor:
        session = await governor.session(secrets.token_hex(8), headers=headers)
        await ask(session)
        print("Billed to", session.user_id)
        await governor.admin.revoke_session(session.id)
        try:
            await ask(session)
        except GovernorError as error:
            print(error)


anyio.run(main)
