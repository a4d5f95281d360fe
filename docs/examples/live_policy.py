"""Change the policy while the governor runs."""

import anyio

from llm_governor import Usage, open_governor

CONFIG = {
    "routing": {"default": "quality_first"},
    "models": {"acme:large": {"quality": 95}, "acme:small": {"quality": 80}},
}


async def ask(session):
    async for attempt in session.request("Hello"):
        async with attempt:
            attempt.report(Usage(input_tokens=5, output_tokens=9))
    print(attempt.route, attempt.decision.trigger)


async def main():
    async with open_governor(CONFIG, database="live_policy.db") as governor:
        session = await governor.session("chat-42", user="ada")
        await ask(session)
        revision = await governor.admin.revision()
        await governor.admin.update_user("ada", allow=["acme:small"], expected_revision=revision)
        await ask(session)
        await governor.admin.import_policy(CONFIG)
        await ask(session)


anyio.run(main)
