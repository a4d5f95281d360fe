"""Run the standard workload on both backends, beside LiteLLM's Router.

Each figure is measured in a process of its own. The sides take turns, and the median run counts.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

HERE = Path(__file__).parent
LITELLM = "litellm==1.115.1"
STORES = """\
llm-governor: identifies, classifies, routes and checks quota. It commits a decision before each
  call and a usage row after it (SQLite, WAL, synchronous=FULL). It builds no reply.
LiteLLM: Router.acompletion with mock_response, on a named model. It builds a reply object.
  It checks no budget, and stores nothing."""


def environment(name, *requirements):
    folder = HERE.parent / f".venv-{name}"
    python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    print(f"Installing into {folder.name} ...", file=sys.stderr)
    subprocess.run([python, "-m", "pip", "install", "-q", *requirements], check=True)
    return python


def measure(*command):
    variables = {**os.environ, "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    done = subprocess.run(list(map(str, command)), env=variables, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def import_ms(python, statement):
    timed = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    return 1000 * min(measure(python, "-c", timed) for _ in range(3))


def plot(rates, path):
    """A bar for each side, at each number of callers."""
    scale, parts, y = 420 / max(rates.values()), [], 0
    for (callers, side), rate in rates.items():
        y += 34 if side == "LiteLLM" else 20
        colour = "#888" if side == "LiteLLM" else "#2563eb"
        parts.append(
            f'<text x="180" y="{y}" text-anchor="end">{side}, {callers}</text>'
            f'<rect x="190" y="{y - 12}" width="{rate * scale:.0f}" height="15" fill="{colour}"/>'
            f'<text x="{196 + rate * scale:.0f}" y="{y}">{rate:,.0f}</text>'
        )
    Path(path).write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="670" height="{y + 12}"'
        ' font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="#fff"/>'
        '<text x="190" y="14">Requests a second, by side and number of callers</text>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def median(runs):
    return sorted(runs, key=lambda run: run["rate"])[len(runs) // 2]


def line(callers, side, run, against=None):
    text = (
        f"{callers:>7} {side:<18}{run['rate']:>11,.0f}{run['p50']:>10.2f}{run['p99']:>10.2f}"
        f"{run['memory']:>9.0f}"
    )
    if against:
        text += f"{run['rate'] / against['rate']:>11.1f}x{run['p50'] / against['p50']:>9.0%}"
    if run.get("trips"):
        text += f"  {run['trips']:.0f} round trips a batch"
    print(text, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", default=HERE / "prompts.jsonl", help="JSON Lines with `text`")
    parser.add_argument("--callers", type=int, nargs="+", default=[1, 16, 256, 4096])
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--postgres", action="store_true", help="also on a local server")
    parser.add_argument("--plot", help="an SVG file to write")
    options = parser.parse_args()
    ours = environment("bench", f"{HERE.parent}[test]")
    theirs = environment("litellm", LITELLM)

    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, {LITELLM}")
    print(f"Prompts: {Path(options.prompts).name}\n{STORES}\n")
    for python, statement in (
        (theirs, "import litellm"),
        (ours, "import llm_governor"),
        (ours, "from llm_governor import open_governor"),
    ):
        print(f"{statement:<40}{import_ms(python, statement):>7,.0f} ms")
    rates = {}
    print(
        "\ncallers side               requests/s    p50 ms    p99 ms  peak MB  throughput      p50"
    )
    # Beside the checkout, because a temporary directory may be in memory, where syncs are free.
    with tempfile.TemporaryDirectory(dir=HERE) as disk:
        Path(disk).chmod(0o711)  # PostgreSQL may run as another user
        for callers in options.callers:
            shared = (callers, options.seconds, options.prompts)
            sides = {"LiteLLM": (theirs, HERE / "side_litellm.py", *shared)}
            for backend in ("asyncio", "trio"):
                sides[backend] = (ours, HERE / "side_governor.py", backend, *shared, disk)
            if options.postgres:
                sides["postgres"] = (*sides["asyncio"], "postgres")
            runs = [
                {side: measure(*command) for side, command in sides.items()}
                for _ in range(options.runs)
            ]
            best = {side: median([run[side] for run in runs]) for side in sides}
            rates |= {(callers, side): run["rate"] for side, run in best.items()}
            litellm = best.pop("LiteLLM")
            line(callers, "LiteLLM", litellm)
            for side, run in best.items():
                line(callers, f"governor, {side}", run, litellm)
    if options.plot:
        plot(rates, options.plot)


if __name__ == "__main__":
    main()
