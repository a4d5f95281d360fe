"""A real llama.cpp server on loopback. `.ci/model-server` installs it."""

import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

from support import ROOT, need

FOLDER = Path(os.environ.get("GOVERNOR_TEST_MODEL_SERVER") or ROOT / ".model-server")


class ModelServer:
    def __init__(self, process, port):
        self.process, self._address = process, f"http://127.0.0.1:{port}"
        self.url = f"{self._address}/v1"

    def wait_until_ready(self):
        deadline = time.monotonic() + 60
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx2.TransportError):
                if httpx2.get(f"{self._address}/health").is_success:
                    return
            time.sleep(0.05)
        raise AssertionError("llama-server did not start")

    def counts(self):
        """Its own totals of fresh input and of output."""
        lines = httpx2.get(f"{self._address}/metrics").text.splitlines()
        metrics = dict(line.split() for line in lines if not line.startswith("#"))
        names = "prompt_tokens_total", "tokens_predicted_total"
        return tuple(int(float(metrics[f"llamacpp:{name}"])) for name in names)


@contextmanager
def running(context_tokens=1024):
    need(
        (FOLDER / "model.gguf").exists(),
        "llama.cpp and a model: run .ci/model-server .model-server",
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [FOLDER / "llama/bin/llama-server", "--model", FOLDER / "model.gguf"]
    command += ["--host", "127.0.0.1", "--port", port, "--ctx-size", context_tokens]
    command += ["--chat-template-file", Path(__file__).with_name("chat_template.jinja"), "--jinja"]
    command += [
        "--threads",
        1,
        "--parallel",
        1,
        "--temp",
        0,
        "--metrics",
        "--no-webui",
        "--offline",
    ]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **quiet) as process:
        try:
            server = ModelServer(process, port)
            server.wait_until_ready()
            yield server
        finally:
            process.kill()
