"""Replay recorded provider traffic from loopback, through each harness both bare and governed.

A recording is a line of JSON with `id`, `api`, `request`, `status`, `content_type`, `body`, and
the right `tokens`. The SDKs send the recorded request. A framework builds its own, and is judged
only where it accepts the reply when bare.
"""

import argparse
import gzip
import inspect
import json
import os
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import anyio

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.adapters import ROUTES, LangChain, OpenAiAgents, PydanticAi, Sdk

from llm_governor import open_governor
from llm_governor.simulator import Reply, Simulator

PROTOCOLS = {"chat": "chat", "responses": "responses", "messages": "anthropic"}
HARNESSES = {kind.__name__: kind for kind in (Sdk, PydanticAi, LangChain, OpenAiAgents)}
CONFIG = {
    "models": {route: {"capabilities": ["vision", "tool_use"]} for route in ROUTES},
    "credits": {"default_monthly_credits": 10**6},
}


async def send_recorded(driver, request):
    """What the caller sees."""
    client = driver.client
    if driver.protocol == "anthropic":
        create, signed = client.beta.messages.create, driver.sdk.beta.messages.create
    elif driver.protocol == "chat":
        create, signed = client.chat.completions.create, driver.sdk.chat.completions.create
    else:
        create, signed = client.responses.create, driver.sdk.responses.create
    names = inspect.signature(signed).parameters
    known = {key: value for key, value in request.items() if key in names}
    extra = {key: value for key, value in request.items() if key not in names}
    reply = await create(**{**known, "model": "a"}, extra_body=extra, timeout=600)
    events = [event async for event in reply] if request.get("stream") else [reply]
    return [each if isinstance(each, str) else each.model_dump(warnings=False) for each in events]


async def outcome(driver, simulator, recording):
    """What the caller got, or the name of the exception, and how many calls that took."""
    request, headers = recording["request"], {"content-type": recording["content_type"]}
    simulator.once("a", Reply(status=recording["status"], body=recording["body"], headers=headers))
    simulator.calls.clear()
    try:
        if type(driver) is Sdk:
            seen = await send_recorded(driver, request)
        elif request.get("stream"):
            seen = [piece async for piece in driver.stream("hello")]
        else:
            seen = [await driver.ask("hello")]
    except Exception as error:
        seen = type(error).__name__
    if not (calls := len(simulator.calls)):
        simulator._next.clear()
    return seen, calls


def is_billed_right(row, tokens):
    counts = {
        name: row[f"{name}_tokens"] for name in ("input", "output", "cache_read", "cache_write")
    }
    counts["prompt"] = counts["input"] + counts["cache_read"] + counts["cache_write"]
    if tokens is None:
        return bool(row["usage_missing"] or row["estimated"])
    return not row["estimated"] and all(counts[name] == count for name, count in tokens.items())


async def replay(name, api, recordings, governor, simulator, tally):
    session = await governor.session(f"{name}-{api}", user="ada")
    await session.select("p:a")
    bare, governed = (HARNESSES[name](PROTOCOLS[api], simulator.url, s) for s in (None, session))
    for recording in recordings:
        expected = await outcome(bare, simulator, recording)
        if name != "Sdk" and isinstance(expected[0], str):
            tally["not accepted when bare"] += 1
            continue
        with governor.subscribe() as events:
            got = await outcome(governed, simulator, recording)
            first = await first_usage(events) if got[1] else None
        problems = []
        if got != expected:
            problems.append(f"bare {str(expected)[:100]}, governed {str(got)[:100]}")
        if first is not None and not is_billed_right(first, recording.get("tokens")):
            problems.append(f"billed {first}, not {recording.get('tokens')}")
        tally["different" if problems else "same"] += 1
        for problem in problems:
            print(f"{name} {api} {recording['id']}: {problem}")
    await bare.close()
    await governed.close()


async def first_usage(events):
    async for event in events:
        if bill := getattr(event, "bill", None):
            names = ("input", "output", "cache_read", "cache_write")
            row = {f"{name}_tokens": getattr(bill.usage, f"{name}_tokens") for name in names}
            return {**row, "estimated": bill.usage.estimated, "usage_missing": bill.usage_missing}
    return None


async def main(recordings, harnesses):
    differences = 0
    with tempfile.TemporaryDirectory() as folder, Simulator() as simulator:
        async with open_governor(CONFIG, database=Path(folder, "governor.db")) as governor:
            for name in harnesses:
                tally = Counter()
                for api in PROTOCOLS:
                    if (name, api) != ("OpenAiAgents", "messages"):
                        own = [each for each in recordings if each["api"] == api]
                        await replay(name, api, own, governor, simulator, tally)
                print(f"{name}: {dict(tally)}", flush=True)
                differences += tally["different"]
    return differences


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", help="gzipped JSON Lines")
    parser.add_argument("--harness", nargs="+", choices=HARNESSES, default=list(HARNESSES))
    parser.add_argument("--id", nargs="+", type=int, help="only these recordings")
    arguments = parser.parse_args()
    os.environ.update(PYDANTIC_AI_NO_BANNER="1", PYDANTIC_AI_NO_VERSION_CHECK="1")
    warnings.simplefilter("ignore")
    with gzip.open(arguments.recordings) as lines:
        found = [json.loads(line) for line in lines]
    found = [each for each in found if not arguments.id or each["id"] in arguments.id]
    sys.exit(bool(anyio.run(main, found, arguments.harness)))
