"""The real DeepSeek Harness, with the simulator as both of its providers."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import yaml

from support import config

DSH = Path(sys.executable).with_name("dsh")
A, B = "deepseek-official:a", "other:b"
OUTWARD = ["session-telemetry-otel", "deepseek-account", "llm-deepseek-account", "tool-web"]
OUTWARD += ["web-search-deepseek", "web-deepseek-api", "web-fetch-http"]


class Home:
    def __init__(self, world, simulator):
        self.world, self.path, self.config = (
            world,
            world.folder / "home",
            world.folder / "governor.yml",
        )
        self.work = world.folder / "work"
        (self.work / "Documents").mkdir(parents=True)
        world.path = self.path / "llm-governor/governor.db"
        self.env = {
            "DSH_HOME": str(self.path),
            "HOME": str(self.work),
            "DSH_TELEMETRY_DISABLED": "1",
            "DEEPSEEK_API_KEY": "none",
            "DEEPSEEK_BASE_URL": simulator.url.removesuffix("/v1"),
        }
        model = {"id": "b", "contextWindow": 200_000, "maxTokens": 4096, "input": ["text"]}
        other = {
            "api": "openai-completions",
            "baseURL": simulator.url,
            "apiKeyEnv": "DEEPSEEK_API_KEY",
        }
        self.rows = [
            {"id": "llm-pi-ai", "config": {"providers": {"other": {**other, "models": [model]}}}},
            *({"id": row, "disabled": True} for row in OUTWARD),
        ]

    def configure(self, **sections):
        models = {A: {"quality": 95}, B: {"quality": 90}}
        usual = {
            "models": models,
            "routing": {"default": "quality_first"},
            "credits": {"default_monthly_credits": 10**4},
        }
        self.config.write_text(yaml.safe_dump(config(**{**usual, **sections})))
        return self.config

    def patch(self, *rows, titles=False):
        file = self.world.folder / "test.patch.yml"
        file.write_text(
            json.dumps([*self.rows, {"id": "session-title-llm", "disabled": not titles}, *rows])
        )
        return str(file)

    def start(self, profile, *words, patch=None):
        command = [DSH, "--profile", profile, "--patch", patch or self.patch(), *words]
        pipes = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
            "stdin": subprocess.DEVNULL,
        }
        return subprocess.Popen(
            command, cwd=self.work, env=os.environ | self.env, text=True, **pipes
        )

    def headless(self, task="hello", patch=None):
        with self.start("headless", task, patch=patch) as process:
            try:
                said, _ = process.communicate(timeout=90)
            finally:
                process.kill()
        return process.returncode, said

    @contextmanager
    def sdk(self, *patches, **options):
        from deepseek_harness import DeepSeekHarness

        harness = DeepSeekHarness(
            dsh_home=str(self.path),
            cwd=str(self.work),
            env=self.env,
            patches=(self.patch(), *patches),
            request_timeout_seconds=60,
            **options,
        )
        harness.start()
        with harness.client._proc, harness:  # the SDK leaves its process's pipes open
            yield harness
