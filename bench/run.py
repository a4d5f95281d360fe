"""Run the standard workload on both backends, beside LiteLLM's Router and an earlier commit.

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
TOOLS = "psutil", "pytest", "trio"  # what the scripts import, beside the package
STORES = """\
llm-governor: identifies, classifies, routes and checks quota. It commits a decision before each
  call and a usage row after it (SQLite, WAL, synchronous=FULL). It builds no reply.
LiteLLM: Router.acompletion with mock_response, on a named model. It builds a reply object.
  It checks no budget, and stores nothing.
The governor's memory is that of the host and its ledger worker together."""


def environment(name, *requirements):
    folder = HERE.parent / f".venv-{name}"
    python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    print(f"Installing into {folder.name} ...", file=sys.stderr)
    subprocess.run([python, "-m", "pip", "install", "-q", *requirements], check=True)
    return python


def environment_at(commit):
    """The package as it was at that commit. It is measured with today's scripts."""
    name = subprocess.check_output(["git", "rev-parse", "--short", commit], cwd=HERE, text=True)
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, "source.tar")
        git = ["git", "archive", "--prefix=source/", "--output", archive, commit]
        subprocess.run(git, cwd=HERE.parent, check=True)
        return environment(name.strip(), f"llm-governor[postgres] @ {archive.as_uri()}", *TOOLS)


def measure(*command):
    variables = {**os.environ, "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    variables.pop("PYTHONPATH", None)  # each side must import what its own environment has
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


def print_heading(commit):
    """`open ms` is for a new ledger, once the package is imported."""
    groups = f"{'':<75}{' beside LiteLLM ':-^27}"
    columns = (
        "callers side               requests/s    p50 ms    p99 ms  peak MB  open ms"
        "  throughput    p50  memory"
    )
    if commit:
        groups += f" {f' beside {commit} ':-^18}"
        columns += "  throughput    p50"
    print(f"\n{groups}\n{columns}")


def line(callers, side, run, litellm=None, earlier=None):
    text = (
        f"{callers:>7} {side:<18}{run['rate']:>11,.0f}{run['p50']:>10.2f}{run['p99']:>10.2f}"
        f"{run['memory']:>9.0f}"
    )
    if litellm:
        text += f"{run['open']:>9.0f}{run['rate'] / litellm['rate']:>11.1f}x"
        text += f"{run['p50'] / litellm['p50']:>7.0%}{run['memory'] / litellm['memory']:>8.0%}"
    if earlier:
        text += f"{run['rate'] / earlier['rate']:>11.2f}x{run['p50'] / earlier['p50']:>7.0%}"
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
    parser.add_argument("--against", metavar="COMMIT", help="also the package at this commit")
    options = parser.parse_args()
    ours = environment("bench", f"{HERE.parent}[postgres]", *TOOLS)
    versions = {"governor": ours}
    if options.against:
        versions[options.against] = environment_at(options.against)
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
    print_heading(options.against)
    # Beside the checkout, because a temporary directory may be in memory, where syncs are free.
    with tempfile.TemporaryDirectory(dir=HERE) as disk:
        Path(disk).chmod(0o711)  # PostgreSQL may run as another user
        for callers in options.callers:
            shared = (callers, options.seconds, options.prompts)
            sides = {"LiteLLM": (theirs, HERE / "side_litellm.py", *shared)}
            for kind in ["asyncio", "trio", *["postgres"] * options.postgres]:
                backend, *server = ("asyncio", kind) if kind == "postgres" else (kind,)
                for version, python in versions.items():
                    script = python, HERE / "side_governor.py"
                    sides[f"{version}, {kind}"] = (*script, backend, *shared, disk, *server)
            runs = [
                {side: measure(*command) for side, command in sides.items()}
                for _ in range(options.runs)
            ]
            best = {side: median([run[side] for run in runs]) for side in sides}
            litellm = best.pop("LiteLLM")
            rates[callers, "LiteLLM"] = litellm["rate"]
            line(callers, "LiteLLM", litellm)
            for side, run in best.items():
                version, _, kind = side.rpartition(", ")
                if version == "governor":
                    rates[callers, kind] = run["rate"]
                    line(callers, side, run, litellm, best.get(f"{options.against}, {kind}"))
                else:
                    line(callers, side, run, litellm)

        print("\nThe host's loop, during three slow reports and 100 calls of admin.revision():")
        for version, python in versions.items():
            stalls = [measure(python, HERE / "stall.py", disk) for _ in range(options.runs)]
            print(f"{version:<18}longest stall {max(run['stall_ms'] for run in stalls):>6.1f} ms")
    if options.plot:
        plot(rates, options.plot)


if __name__ == "__main__":
    main()
