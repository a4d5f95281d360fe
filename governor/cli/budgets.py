"""Commands for budgets and adjustments."""

from typing import Annotated

import typer

from .options import Config, Cursor, Database, Json, Since, Until, ask
from .output import dump, say

commands = typer.Typer()

_Reason = Annotated[str | None, typer.Option(help="Why, for the record.")]


@commands.command()
def budgets(
    user: Annotated[str | None, typer.Argument(help="By default, the shared ones.")] = None,
    config: Config = None,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """Show what is left of each budget, and when it resets."""
    from .views import table

    rows = ask(config, database, "budgets", user=user)
    if as_json:
        return dump(rows)
    keys = (
        "kind",
        "name",
        "period",
        "limit_credits",
        "adjusted_credits",
        "spent_credits",
        "left_credits",
        "resets_at",
    )
    headers = "Kind,Name,Period,Limit>,Adjusted>,Spent>,Left>,Resets"
    return table("", headers, (map(row.get, keys) for row in rows), "No budget is shared.")


@commands.command("top-up")
def top_up(
    credits: float,
    user: Annotated[str | None, typer.Option(help="This user's budget.")] = None,
    group: Annotated[str | None, typer.Option(help="This group's.")] = None,
    everyone: Annotated[bool, typer.Option("--everyone", help="The one that all share.")] = False,
    span: Annotated[str, typer.Option(help="month, week or day.")] = "month",
    reason: _Reason = None,
    config: Config = None,
    database: Database = None,
) -> None:
    """Add credits to a budget, for its current period."""
    ask(
        config,
        database,
        "top_up",
        credits=credits,
        user=user,
        group=group,
        everyone=everyone,
        span=span,
        reason=reason,
    )
    say(f"Added {credits:g} credits for this {span}.")


@commands.command()
def refund(
    request_id: str, reason: _Reason = None, config: Config = None, database: Database = None
) -> None:
    """Give a request's charges back to its budgets."""
    credits = ask(config, database, "refund", request_id=request_id, reason=reason)
    say(f"Refunded {credits:g} credits.")


@commands.command()
def adjustments(
    since: Since = None,
    until: Until = None,
    cursor: Cursor = None,
    config: Config = None,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """List top-ups and refunds, newest first."""
    from .views import credits_of, more, table, when

    page = ask(config, database, "adjustments", since=since, until=until, cursor=cursor)
    if as_json:
        return dump(page)
    rows = (
        (
            when(r["created_at"]),
            r["actor"],
            r["action"],
            r["name"] or r["kind"],
            r["period"],
            credits_of(r),
            r["reason"],
        )
        for r in page["rows"]
    )
    table("", "Time,Actor,Action,Budget,Period,Credits>,Reason", rows)
    return more(page)
