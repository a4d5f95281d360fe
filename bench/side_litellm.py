"""One measurement of LiteLLM's Router, in its own environment: CALLERS SECONDS PROMPTS."""

import asyncio
import sys
from functools import partial
from itertools import cycle

import workload
from litellm import Router


async def measure(callers, seconds, prompts):
    # Each call names one of the 12 models. That is LiteLLM's faster path: it chooses nothing.
    routes = cycle(workload.config()["models"])
    router = Router(
        model_list=[
            {
                "model_name": route,
                "litellm_params": {
                    "model": f"openai/{route.partition(':')[2]}",
                    "api_key": "none",
                    "api_base": "http://127.0.0.1:9/v1",
                    "mock_response": "tok " * 20,
                },
            }
            for route in workload.config()["models"]
        ]
    )
    watch = workload.Stopwatch(callers, seconds)

    async def call(user):
        messages = [{"role": "user", "content": next(prompts)}]
        await router.acompletion(model=next(routes), messages=messages, user=user)

    users = [f"user{n % workload.USERS}" for n in range(callers)]
    await asyncio.gather(*(watch.caller(partial(call, user)) for user in users))
    watch.report()


if __name__ == "__main__":
    callers, seconds, prompts = sys.argv[1:]
    asyncio.run(measure(int(callers), float(seconds), workload.prompts(prompts)))
