"""Time the command line and the HTTP API, on a small ledger and on a larger one."""

import argparse
import http.client
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import anyio
import side_governor
import workload

HERE = Path(__file__).parent
GOVERNOR = [sys.executable, "-m", "llm_governor.cli"]
METHODS = ("health", "users", "usage", "stats", "export")


def milliseconds(work, runs):
    def once():
        began = time.perf_counter()
        work()
        return (time.perf_counter() - began) * 1000

    return statistics.median(once() for _ in range(runs))


def command(*words):
    status = subprocess.run([*GOVERNOR, *words], capture_output=True).returncode
    assert status in (0, 3), words  # 3: an export stopped at its limit


def post(link, token, method):
    headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
    link.request("POST", f"/api/{method}", "{}", headers)
    response = link.getresponse()
    assert response.status == 200, method
    response.read()


def measure(ledger):
    where = ["--database", str(ledger)]
    serving = [*GOVERNOR, "console", "--no-browser", *where]
    with subprocess.Popen(serving, stdout=subprocess.PIPE, text=True) as console:
        try:
            url = urlsplit(console.stdout.readline().split()[4])
            token = ledger.with_name(f"{ledger.name}-console-{url.port}.token").read_text()
            with closing(http.client.HTTPConnection(url.netloc)) as link:
                served = [milliseconds(partial(post, link, token, m), 9) for m in METHODS]
        finally:
            console.terminate()
    return [milliseconds(partial(command, m, *where), 3) for m in METHODS], served


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", default=HERE / "prompts.jsonl")
    options = parser.parse_args()
    print(f"--help: {milliseconds(partial(command, '--help'), 5):.0f} ms")
    print(f"{'requests':>8}  {'ms for':<13}" + "".join(f"{m:>8}" for m in METHODS))
    for seconds in (0.01, 15):
        with tempfile.TemporaryDirectory(dir=HERE) as folder:
            ledger, prompts = Path(folder) / "ledger.db", workload.prompts(options.prompts)
            anyio.run(side_governor.measure, 64, seconds, prompts, ledger)
            with closing(sqlite3.connect(ledger)) as db:
                (rows,) = db.execute("SELECT count(*) FROM usage_events").fetchone()
            for name, times in zip(("command line", "HTTP"), measure(ledger), strict=True):
                print(f"{rows:>8,}  {name:<13}" + "".join(f"{ms:>8.0f}" for ms in times))


if __name__ == "__main__":
    main()
