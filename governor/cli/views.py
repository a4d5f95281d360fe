"""Tables for the terminal."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ..protocol.quota.prices import NANOS, PPM
from .output import printable, say

Json = Mapping[str, Any]


def text_of(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key}: {text_of(item)}" for key, item in value.items()) or "defaults"
    if isinstance(value, list):
        return ", ".join(map(text_of, value))
    if type(value) is float:
        return f"{value:,.6f}".rstrip("0").rstrip(".")
    if type(value) is int:
        return f"{value:,}"
    if type(value) is bool:
        return str(value).lower()
    return "-" if value is None else str(value)


def credits_of(row: Json) -> float:
    return float(row["credit_nanos"] / NANOS)


def state_of(row: Json) -> str:
    """How an attempt ended, and whether its charge is less than exact."""
    if row["estimated"]:
        return f"{row['state']}, estimated"
    if row["usage_missing"] and row["state"] == "completed":
        return "completed, no usage"
    return str(row["state"])


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def when(milliseconds: int) -> str:
    return f"{datetime.fromtimestamp(milliseconds / 1000):%Y-%m-%d %H:%M:%S}"


def table(title: str, headers: str, rows: Iterable[Iterable[Any]], empty: str = "None.") -> None:
    """`headers` are split at commas. One that ends in `>` is a column of numbers."""
    columns = [
        Column(name.rstrip(">"), justify="right" if name.endswith(">") else "left", overflow="fold")
        for name in headers.split(",")
    ]
    shown = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for row in rows:
        shown.add_row(*(Text(printable(text_of(cell))) for cell in row))
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 1000  # so that a pipe gets each id whole
    if title:
        console.print(Text(printable(title), style="bold"))
    console.print(shown if shown.row_count else Text(empty), "", sep="")
    console.print()


def more(page: Json) -> None:
    if page["cursor"]:
        say(f"There is more. Go on with --cursor {page['cursor']}")


def decision(found: Json) -> None:
    floor = found["minimum_quality"]
    reason = f", {found['classifier_reason']}" if found["classifier_reason"] else ""
    say(
        f"Task: {found['task_type']}, {found['complexity']} "
        f"(from {found['classifier_source']}{reason}, confidence {found['confidence']})\n"
        f"Mode: {found['routing_mode']}, as {found['strategy']}"
        + ("" if floor is None else f" at quality {floor} or more")
        + f", under revision {found['config_revision']}"
    )
    for name, key in (("Also counts toward", "limits"), ("Stopped by", "stopped_by")):
        if found[key]:
            say(f"{name}: " + found[key].replace("\t", ", "))
    rows = [
        (
            c["route"],
            "chosen" if c["route"] == found["route_id"] else "candidate",
            c["quality"],
            c["multiplier_ppm"] / PPM,
        )
        for c in found["candidates"]
    ]
    rows += [(e["route"], e["reason"], None, None) for e in found["exclusions"]]
    table("", "Route,Standing,Quality>,Multiplier>", rows, "No route was considered.")


def stats(report: Json) -> None:
    counts = "Requests>,Attempts>,Tokens>,Credits>"

    def figures(row: Json) -> list[Any]:
        return [row["requests"], row["attempts"], row["tokens"], row["credits"]]

    def rates(row: Json) -> list[str]:
        return [percent(row["success_rate"]), percent(row["fallback_rate"])]

    days = f"{report['since']} to {report['until']}"
    users = ([r["user_id"], *figures(r), r["model_mix"]] for r in report["by_user"])
    if "total" not in report:
        return table(days, f"User,{counts},Model mix", users)
    total, saving = report["total"], report["saving"]
    table(days, f"{counts},Success>,Fallback>", [figures(total) + rates(total)])
    table("By user", f"User,{counts},Model mix", users)
    table(
        "By model",
        f"Route,{counts},Success>,Fallback>,Mean ms>,p95 ms>",
        (
            [
                r["route"],
                *figures(r),
                *rates(r),
                r["mean_latency_ms"] and round(r["mean_latency_ms"]),
                r["p95_latency_ms"],
            ]
            for r in report["by_model"]
        ),
    )
    table(
        "By mode",
        f"Mode,{counts},Mean credits>,Success>",
        ([r["mode"], *figures(r), r["mean_credits"], rates(r)[0]] for r in report["by_mode"]),
    )
    if saving["hidden"] == "too_few_samples":
        say(f"Auto's saving is shown from 100 Auto requests. There are {saving['samples']}.")
    elif saving["hidden"]:
        say("Auto's saving is hidden: over 5% of answered attempts lack usage.")
    else:
        say(
            "Auto against Quality First: an estimated "
            f"{percent(saving['estimated_credit_saving'])} "
            f"fewer credits, at {percent(saving['configured_quality_retention'])} of the quality "
            "(an estimate from configured scores)."
        )
    return None


def whatif(result: Json) -> None:
    before, after = result["before"], result["after"]
    rows = [
        (name.replace("_", " ").capitalize(), before[name], after[name])
        for name in ("requests", "credits", "configured_quality")
    ]
    rows += [
        (route, before["model_mix"].get(route, 0), after["model_mix"].get(route, 0))
        for route in {**before["model_mix"], **after["model_mix"]}
    ]
    table(
        f"An estimate, from completed requests of {result['since']} to {result['until']}",
        ",Recorded>,Proposed>",
        rows,
    )
    table(
        "Would have been refused",
        "User,Code,Requests>",
        (r.values() for r in result["refused"]),
        "Nobody.",
    )
    if result["stopped_early"]:
        say("Only the period's first requests were replayed. Raise --limit for more.")
