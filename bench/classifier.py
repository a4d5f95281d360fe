"""Time the local classifier, measure Auto's saving, and plot real quality against cost."""

import argparse
import json
import sqlite3
import statistics
import tempfile
import timeit
from contextlib import closing
from pathlib import Path

import anyio
import numpy as np
import workload
import yaml

from llm_governor import Prompt, Usage, open_governor
from llm_governor.actors.classifier import model, stages

HERE = Path(__file__).parent


def rows(path):
    return [
        json.loads(line) for line in Path(path).read_text("utf-8-sig").split("\n") if line.strip()
    ]


def microseconds(text):
    prompt, classify = Prompt(text), model.load_model(None).classify
    return statistics.median(timeit.repeat(lambda: stages.read(classify, prompt), number=1)) * 1e6


async def saving(config):
    with tempfile.TemporaryDirectory() as folder:
        async with open_governor(config, database=Path(folder) / "l.db") as governor:
            for number, row in enumerate(rows(HERE / "prompts.jsonl")):
                task = row["task_type"]
                prompt = Prompt(row["text"], hint=task if task in ("vision", "tool_use") else None)
                async for attempt in (await governor.session(str(number))).request(prompt):
                    async with attempt:
                        attempt.report(Usage(1000))
        with closing(sqlite3.connect(Path(folder) / "l.db")) as db:
            return db.execute(
                "SELECT total(quality) / total(baseline_quality),"
                " 1 - total(multiplier_ppm) / total(baseline_ppm) FROM usage_events"
            ).fetchone()


def plot(data, outcomes, picture):
    from matplotlib import pyplot

    from llm_governor.cli.train import trained

    result = trained([data], [outcomes], 0)
    sources = sorted({row.source for row, _ in result.difficulties})
    figure, panels = pyplot.subplots(1, len(sources), figsize=(11, 3.4), layout="constrained")
    for source, panel in zip(sources, np.atleast_1d(panels), strict=True):
        gains = result.gains(source)
        weak = statistics.mean(row.weak for row, _ in result.difficulties if row.source == source)
        shares = np.linspace(0, 100, len(gains) + 1)
        for label, order, style in (
            ("oracle", sorted(gains, reverse=True), {"color": "#999", "linestyle": ":"}),
            ("by difficulty", gains, {"color": "#2563eb"}),
            ("random", [np.mean(gains)] * len(gains), {"color": "#555", "linestyle": "--"}),
        ):
            panel.plot(shares, weak + np.cumsum([0, *order]) / len(gains), label=label, **style)
        panel.set(title=f"{source} ({len(gains):,} prompts)", xlabel="calls to the strong model, %")
    figure.axes[0].set(ylabel="mean score")
    figure.axes[0].legend()
    figure.savefig(picture, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=HERE / "prompts.jsonl")
    parser.add_argument("--outcomes", type=Path, help="with this, plot; it needs matplotlib")
    parser.add_argument("--picture", default=HERE.parent / "docs/quality-and-cost.png")
    options = parser.parse_args()
    times = [microseconds(row["text"]) for row in rows(options.data)]
    print(
        f"A prompt: median {statistics.median(times):.0f} µs, mean {statistics.mean(times):.0f} µs"
    )
    huge = [
        unit * (10**7 // len(unit.encode()))
        for unit in ("word ", "数据\n", "1,2\n", "SELECT ", "`")
    ]
    print(f"10 MB: at worst {max(map(microseconds, huge)):.0f} µs")
    tiers = yaml.safe_load((HERE / "tiers.yml").read_bytes())
    for name, config in (
        ("tiers.yml", tiers),
        ("tiers.yml with the default thresholds", tiers | {"auto": None}),
        ("the standard workload's models", workload.config()),
    ):
        quality, saved = anyio.run(saving, config)
        print(f"Auto on {name}: {quality:.1%} of the quality, for {saved:.0%} fewer credits")
    if options.outcomes:
        plot(options.data, options.outcomes, options.picture)


if __name__ == "__main__":
    main()
