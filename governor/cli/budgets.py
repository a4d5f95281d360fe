"""Commands for budgets and adjustments."""

from typing import Annotated

import typer

from .options import Config, Cursor, Database, Json, Since, Until, ask
from .output import dump, say, warn

commands = typer.Typer()

_Reason = Annotated[str | None, typer.Option(help="Why, for the record.")]


@commands.command()
def budgets(
    user: Annotated[
        str | None, typer.Option(help="This user's, in place of the shared ones.")
    ] = None,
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
    none = "No budget is shared. For one user's, give --user."
    return table("", headers, (map(row.get, keys) for row in rows), none)


@commands.command("top-up", context_settings={"ignore_unknown_options": True})  # such as -5
def top_up(
    credits: Annotated[float, typer.Argument(help="As in: top-up 20 --user ada")],
    user: Annotated[str | None, typer.Option(help="This user's budget.")] = None,
    group: Annotated[str | None, typer.Option(help="This group's.")] = None,
    everyone: Annotated[bool, typer.Option("--everyone", help="The one that all share.")] = False,
    span: Annotated[str, typer.Option(help="month, week or day.")] = "month",
    reason: _Reason = None,
    config: Config = None,
    database: Database = None,
) -> None:
    """Add credits to a budget, for its current period."""
    if user is not None and not ask(config, database, "users", user=user)["rows"]:
        warn(f"{user!r} has no policy and has spent nothing this month; is the name right?")
    whose = {"user": user, "group": group, "everyone": everyone}
    ask(config, database, "top_up", credits=credits, span=span, reason=reason, **whose)
    say(f"Added {credits:g} credits to {user or group or 'everyone'}, for this {span}.")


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
