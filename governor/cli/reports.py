"""Commands that sum up, explain or try out."""

from pathlib import Path
from typing import Annotated

import typer

from .options import (
    Changes,
    Config,
    Database,
    Json,
    Since,
    Until,
    User,
    ask,
    patch_of,
    with_admin,
)
from .output import FAILED, dump, fail, reporting_errors, say, working

commands = typer.Typer()


@commands.command()
def stats(
    since: Since = None,
    until: Until = None,
    user: User = None,
    config: Config = None,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """Spending by user, model and mode, and Auto's saving."""
    from . import views

    (dump if as_json else views.stats)(
        ask(config, database, "stats", since=since, until=until, user=user)
    )


@commands.command()
def explain(
    request_id: str, config: Config = None, database: Database = None, as_json: Json = False
) -> None:
    """Say why a request got its model, or why it was refused."""
    from . import views

    steps = ask(config, database, "explain", request_id=request_id)
    if not steps:
        fail("no decision has that request id; `governor decisions` lists them", FAILED)
    if as_json:
        return dump(steps)
    for step in steps:
        found, row = step["decision"], step["usage"]
        name = (
            f"Attempt {found['fallback_index']}"
            if found["parent_request_id"] is None
            else "Classifier"
        )
        ending = (
            f"{found['route_id']}, {views.state_of(row) if row else step['state']}"
            if found["route_id"]
            else f"refused with {found['error_code']}"
        )
        if row:
            ending += "".join(f" ({row[key]})" for key in ("http_status", "error_code") if row[key])
            ending += f", {views.text_of(views.credits_of(row))} credits"
        say(f"{name} for {found['user_id']} at {views.when(found['created_at'])}: {ending}")
        views.decision(found)
    return None


@commands.command()
def route(
    prompt: str,
    user: Annotated[str | None, typer.Option(help="Who asks. By default, the local user.")] = None,
    model: Annotated[str, typer.Option(help="A route, for Manual.")] = "auto",
    images: Annotated[bool, typer.Option("--images", help="It comes with an image.")] = False,
    tools: Annotated[bool, typer.Option("--tools", help="It offers tools.")] = False,
    config: Config = None,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """Say where a prompt would go. Nothing is called or charged."""
    from . import views

    result = ask(
        config, database, "route", prompt=prompt, user=user, model=model, images=images, tools=tools
    )
    found = result["decision"]
    if as_json:
        dump(result)
    else:
        views.decision(found)
        if found["route_id"]:
            say(f"It would go to {found['route_id']}.")
    if result["refusal"]:
        fail(f"it would be refused with {found['error_code']}: {result['refusal']}", FAILED)


@commands.command()
def whatif(
    proposal: Annotated[
        Path | None, typer.Argument(help="A config file with the policy to try.")
    ] = None,
    changes: Changes = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int, typer.Option(help="Requests to replay, at most.")] = 100_000,
    config: Config = None,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """Estimate what another policy would have done. Nothing is changed."""
    from ..admin.config_file import load_config
    from ..protocol.config.edits import export
    from . import views

    if proposal is None and not changes:
        fail("give a config file to try, or --set KEY=VALUE")
    with reporting_errors():
        proposed = export(load_config(proposal).policy) if proposal else None
    patch = patch_of(changes)
    with working("Replaying"):
        result = with_admin(
            config,
            database,
            lambda admin: admin.whatif(
                patch=patch, config=proposed, since=since, until=until, limit=limit
            ),
        )
    (dump if as_json else views.whatif)(result)
