"""The attempt loop around a provider of your own. Its first route is throttled."""

import anyio

from llm_governor import ProviderError, Usage, open_governor

CONFIG = {
    "routing": {"default": "quality_first"},
    "models": {"acme:large": {"quality": 95}, "zenith:medium": {"quality": 88, "multiplier": 0.5}},
}


async def call_my_provider(provider, model):
    if provider == "acme":
        raise ProviderError(429, retry_after=20)
    return f"An answer from {model}", Usage(input_tokens=12, output_tokens=40)


async def main():
    async with open_governor(CONFIG, database="loop.db") as governor:
        session = await governor.session("chat-42", user="ada")
        async for attempt in session.request("Why does this test hang?"):
            async with attempt:
                text, usage = await call_my_provider(attempt.provider, attempt.model)
                attempt.report(usage)
        print(text)
        for step in await governor.admin.explain(attempt.request_id):
            print(step.decision.route_id, step.state)


anyio.run(main)
