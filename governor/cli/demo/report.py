"""What the demo prints. Every figure comes from its ledger, by plain SQL."""

import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

from attrs import Factory, define
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ...protocol.quota.prices import NANOS
from ...storage.reports.explain import Step
from ..output import printable

_TOKENS = "input_tokens + output_tokens + cache_read_tokens + cache_write_tokens"


def _cell(value: object) -> Text:
    return Text(printable(str(value)))


def _table(title: str, *columns: str | Column) -> Table:
    return Table(*columns, title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)


def _why(steps: list[Step]) -> str:
    first, last = steps[0].decision, steps[-1].decision
    failed = [
        f"fallback: {step.decision.route_id} gave {step.usage['http_status']}"
        for step in steps[:-1]
        if step.usage
    ]
    if last.error_code:
        return "; ".join([*failed, last.error_code])
    if first.strategy == "credit_first":
        how = f"{first.task_type}, {first.complexity}: cheapest of {first.minimum_quality}+"
    else:
        how = "unsure of the task: best quality"
    return "; ".join([how, *failed])


@define
class Report:
    ledger: Path
    stories: list[tuple[str, list[Step]]] = Factory(list)
    refusals: dict[str, str] = Factory(dict)

    def show(self, console: Console, tokens_served: int) -> bool:
        """Print it all, and say whether the ledger has exactly the tokens that were served."""
        prompt = Column("Prompt", no_wrap=True, max_width=max(16, console.width // 4))
        stories = _table("Where prompts went", "User", prompt, "Model", "Why")
        for text, steps in self.stories:
            last = steps[-1].decision
            opening = " ".join(text[:200].split())
            cells = (last.user_id, opening, last.route_id or "refused", _why(steps))
            stories.add_row(*map(_cell, cells))
        console.print(stories)
        for code, message in self.refusals.items():
            console.print(_cell(f"Refused with {code}: {message}\n"))

        with closing(sqlite3.connect(self.ledger)) as db:
            for name, column in (("User", "user_id"), ("Model", "route_id")):
                figures = ("Requests", "Attempts", "Tokens", "Credits")
                spend = _table(
                    f"Spend by {name.lower()}", name, *(Column(f, justify="right") for f in figures)
                )
                for key, requests, attempts, tokens, nanos in db.execute(
                    f"SELECT {column}, count(DISTINCT request_id), count(*), sum({_TOKENS}),"
                    f" total(credit_nanos) FROM usage_events GROUP BY 1 ORDER BY 5 DESC"
                ):
                    counts = (f"{count:,}" for count in (requests, attempts, tokens))
                    spend.add_row(_cell(key), *counts, f"{nanos / NANOS:,.3f}")
                console.print(spend)
            governed, refused = db.execute(
                "SELECT count(DISTINCT request_id), count(error_code) FROM routing_decisions"
            ).fetchone()
            tokens, spent, best = db.execute(
                f"SELECT coalesce(sum({_TOKENS}), 0), total(credit_nanos) / {NANOS},"
                f" total(baseline_nanos) / {NANOS} FROM usage_events"
            ).fetchone()

        lines = [f"Governed {governed:,} prompts, and refused {refused:,}."]
        if best:
            lines.append(
                f"Spent {spent:,.3f} credits. Each user's best model every time would have cost "
                f"{best:,.3f}: a saving of {1 - spent / best:.0%}."
            )
        lines.append(f"Tokens in the ledger: {tokens:,}. Tokens served: {tokens_served:,}.")
        lines.append(f"The ledger is plain SQLite: {self.ledger}")
        lines.append(f"Next, try: governor stats --database {shlex.quote(str(self.ledger))}")
        for line in lines:
            console.print(_cell(line), soft_wrap=True)
        return bool(tokens == tokens_served)
