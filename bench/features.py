"""Time each feature on the standard workload. Name some to run only those."""

import argparse
import json
import random
import tempfile
import time
from contextlib import AsyncExitStack
from itertools import count, cycle
from pathlib import Path

import anyio
import workload

from llm_governor import Harness, Usage, open_governor

HERE = Path(__file__).parent
USAGE = Usage(input_tokens=200, output_tokens=20)
FEATURES = {}


def feature(scene):
    """A scene gets `start`, which opens a governor, and returns one call for each caller."""
    FEATURES[scene.__name__] = scene
    return scene


async def call(session, prompt):
    async for attempt in session.request(prompt):
        async with attempt:
            attempt.report(USAGE)


async def requests(governor, callers, prompt, prepare=lambda session: None, users=workload.USERS):
    sessions = [await governor.session(f"s{n}", user=f"user{n % users}") for n in range(callers)]
    for session in sessions:
        prepare(session)
    return [lambda session=session: call(session, prompt()) for session in sessions]


@feature
async def standard(start, callers, prompts):
    return await requests(await start(), callers, prompts.__next__)


@feature
async def with_500_models(start, callers, prompts):
    return await requests(await start(**workload.config(models=500)), callers, prompts.__next__)


@feature
async def with_100000_users(start, callers, prompts):
    """Each call is by another of them, in a session that is open already."""
    governor, sessions = await start(**workload.config(users=100_000)), []

    async def bind(first):
        for n in range(first, 100_000, 256):
            sessions.append(await governor.session(f"s{n}", user=f"user{n}"))

    async with anyio.create_task_group() as tasks:
        for first in range(256):
            tasks.start_soon(bind, first)
    random.Random(0).shuffle(sessions)
    turns = cycle(sessions)
    return [lambda: call(next(turns), next(prompts))] * callers


@feature
async def all_on_one_user(start, callers, prompts):
    return await requests(await start(), callers, prompts.__next__, users=1)


@feature
async def all_limits(start, callers, prompts):
    config, plenty = workload.config(), 10**6
    rates = dict.fromkeys(("requests_per_minute", "tokens_per_minute", "max_concurrent"), 10**12)
    own = {"default_weekly_credits": plenty, "default_daily_credits": plenty}
    weights = {"output": 4, "cache_read": 0.1}
    governor = await start(
        credits=config["credits"] | own | {"hard_cap": True, "free_routes_stay_open": True},
        everyone={"monthly_credits": plenty},
        groups={f"team{n}": {"daily_credits": plenty} for n in range(5)},
        rate_limits=rates,
        users={
            name: user | {"groups": [f"team{int(name[4:]) % 5}"]}
            for name, user in config["users"].items()
        },
        models={
            route: m | {"rate_limits": rates, "weights": weights}
            for route, m in config["models"].items()
        },
    )
    return await requests(governor, callers, prompts.__next__)


@feature
async def task_budget(start, callers, prompts):
    def on_a_task(session):
        session.task("job", max_tokens=10**12)

    return await requests(await start(), callers, prompts.__next__, on_a_task)


@feature
async def conversation_log(start, callers, prompts):
    async def acknowledge(decision):
        return True

    return await requests(
        await start(Harness(append_decision=acknowledge)), callers, prompts.__next__
    )


@feature
async def cached_classification(start, callers, prompts):
    async def complete(attempt, call):
        attempt.report(USAGE)
        return json.dumps({"task_type": "general", "complexity": "low", "confidence": 1})

    llm = {"enabled": True, "provider": "provider0", "model": "model0"}
    governor = await start(Harness(complete=complete), auto={"llm_classifier": llm})
    return await requests(governor, callers, lambda: "Zażółć gęślą jaźń, proszę o pomoc")


@feature
async def jwt_binding(start, callers, prompts):
    import jwt
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048)
    public = key.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    identity = {"provider": "jwt", "jwt_issuer": "i", "jwt_audience": "a"}
    governor = await start(
        identity=identity | {"jwt_algorithms": ["RS256"], "jwt_key": public.decode()}
    )
    claims = {"iss": "i", "aud": "a", "sub": "ada", "exp": time.time() + 3600}
    headers, ids = {"authorization": f"Bearer {jwt.encode(claims, key, 'RS256')}"}, count()
    return [lambda: governor.session(f"s{next(ids)}", headers=headers)] * callers


async def measure(scene, callers, seconds, prompts, folder):
    async with AsyncExitStack() as stack:

        async def start(harness=None, **sections):
            config = workload.config() | sections
            opening = open_governor(config, database=Path(folder) / "bench.db", harness=harness)
            return await stack.enter_async_context(opening)

        calls = await scene(start, callers, workload.prompts(prompts))
        watch = workload.Stopwatch(callers, seconds)
        async with anyio.create_task_group() as tasks:
            for one in calls:
                tasks.start_soon(watch.caller, one)
    return watch.figures()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", default=FEATURES, help=", ".join(FEATURES))
    parser.add_argument("--prompts", default=HERE / "prompts.jsonl", help="JSON Lines with `text`")
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--backend", default="asyncio", choices=["asyncio", "trio"])
    options = parser.parse_args()
    print(f"{'feature':<24}{'per second, 256 callers':>24}{'p50 ms, 1 caller':>18}")
    for name in options.features:
        runs = []
        for callers in (256, 1):
            with tempfile.TemporaryDirectory(dir=HERE) as folder:
                arguments = FEATURES[name], callers, options.seconds, options.prompts, folder
                runs.append(anyio.run(measure, *arguments, backend=options.backend))
        print(f"{name:<24}{runs[0]['rate']:>24,.0f}{runs[1]['p50']:>18.2f}", flush=True)


if __name__ == "__main__":
    main()
