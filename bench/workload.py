"""The standard workload: 12 models, 100 users, Auto mode, distinct prompts, instant replies."""

import json
import random
import resource
import sys
import time
from itertools import cycle
from pathlib import Path

USERS = 100
TASKS = ("general", "coding", "reasoning", "writing", "data_analysis", "vision", "tool_use")


def config(models=12, users=USERS):
    dice = random.Random(0)
    return {
        "routing": {"default": "auto"},
        "credits": {"default_monthly_credits": 10**6},
        "models": {
            f"provider{n % 3}:model{n}": {
                "multiplier": round(0.1 + 4 * (n / models) ** 2, 2),
                "quality": {
                    task: 74 + 24 * (n + 1) // models - dice.randrange(3) for task in TASKS
                },
            }
            for n in range(models)
        },
        "users": {f"user{n}": {"monthly_credits": 10**6 + n} for n in range(users)},
    }


def prompts(path):
    """Endless prompts from a JSON Lines file. A number keeps each distinct on later passes."""
    lines = Path(path).read_text("utf-8-sig").split("\n")
    texts = [json.loads(line)["text"] for line in lines if line.strip()]
    return (f"{text} ({number})" for number, text in enumerate(cycle(texts)))


class Stopwatch:
    """Closed-loop callers share one. The first part of the run warms up, and is not counted."""

    def __init__(self, callers, seconds):
        self._warm_up = max(200, callers)
        self._least = 2 * callers
        self._seconds = seconds
        self._latencies = []
        self._began = self._ended = None

    async def caller(self, call):
        while self._ended is None:
            start = time.perf_counter()
            await call()
            now = time.perf_counter()
            if self._warm_up:
                self._warm_up -= 1
                self._began = now
            elif self._ended is None:
                self._latencies.append(now - start)
                # Whole rounds only, since callers that share a commit finish together.
                if now - self._began >= self._seconds and len(self._latencies) % self._least == 0:
                    self._ended = now

    def figures(self):
        ordered = sorted(self._latencies)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return {
            "rate": len(ordered) / (self._ended - self._began),
            "p50": ordered[len(ordered) // 2] * 1000,
            "p99": ordered[int(len(ordered) * 0.99)] * 1000,
            "memory": peak / (2**20 if sys.platform == "darwin" else 2**10),
        }

    def report(self):
        print(json.dumps(self.figures()))
