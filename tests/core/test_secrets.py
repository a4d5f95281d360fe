import logging
import traceback

import jwt
import openai
import pytest
from support import refused, sdk_warnings

from llm_governor.harness.openai import govern
from llm_governor.simulator import Reply

MARK = "MARK" + "ER"


@pytest.mark.anyio
@sdk_warnings
async def test_no_marker_reaches_the_ledger_the_log_or_an_error(world, simulator, caplog):
    secret = MARK * 8
    identity = {"provider": "jwt", "jwt_issuer": "i", "jwt_audience": "a", "jwt_key": secret}
    claims = {"iss": "i", "aud": "a", "sub": "ada", "exp": 2**32, "note": MARK}
    token, messages = jwt.encode(claims, secret), [{"role": "user", "content": f"Zażółć {MARK}"}]
    judge = {"llm_classifier": {"enabled": True, "provider": "p", "model": "judge"}}
    simulator.always("judge", Reply(text=MARK))
    for name in ("llm_governor", "aiosqlite"):
        caplog.set_level(logging.DEBUG, name)
    errors = []

    async with (
        world.open(identity=identity | {"jwt_algorithms": ["HS256"]}, auto=judge) as governor,
        openai.AsyncOpenAI(base_url=f"{simulator.url}/{MARK}", api_key=MARK) as sdk,
    ):
        with refused("IDENTITY_INVALID") as caught:
            await governor.session("s", headers={"authorization": f"Bearer {token}{MARK}"})
        errors.append(caught.value)
        session = await governor.session("s", headers={"authorization": f"Bearer {token}"})
        create = govern(session, {"p": sdk, "q": sdk}).chat.completions.create
        simulator.default = Reply(status=401, message=MARK, code=MARK)
        with pytest.raises(openai.AuthenticationError):
            await create(messages=messages)
        simulator.always("judge", simulator.default)
        for reply in (Reply(status=500, message=MARK, code=MARK), Reply(fault="hang")):
            simulator.default = reply
            with refused("FALLBACK_EXHAUSTED") as caught:
                await create(messages=messages, timeout=0.05 if reply.fault else None)
            errors.append(caught.value)
        await governor.admin.update_user("ada", monthly_credits=0)
        with refused("QUOTA_EXCEEDED") as caught:
            await create(messages=messages)
        errors.append(caught.value)
        seen = world.everything_stored()

    seen += [r.getMessage() for r in caplog.records if r.name in ("llm_governor", "aiosqlite")]
    seen += ["".join(traceback.format_exception(error)) for error in errors]
    assert not [text[:200] for text in seen if MARK in text or token in text]
