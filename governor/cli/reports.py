"""Commands that read the record."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from .options import (
    Changes,
    Config,
    Cursor,
    Database,
    Json,
    Limit,
    Route,
    Since,
    Until,
    User,
    ask,
    patch_of,
    with_admin,
)
from .output import FAILED, dump, fail, reporting_errors, say, working

commands = typer.Typer()

_Session = Annotated[str | None, typer.Option(help="Only this session.")]
_State = Annotated[str | None, typer.Option(help="Only this state, such as failed.")]


@commands.command()
def usage(
    since: Since = None,
    until: Until = None,
    user: User = None,
    route: Route = None,
    session: _Session = None,
    state: _State = None,
    limit: Limit = 50,
    cursor: Cursor = None,
    config: Config = None,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """List ended attempts, newest first."""
    from .views import more, table, when

    filters = {"user": user, "route": route, "session": session, "state": state}
    page = ask(
        config, database, "usage", since=since, until=until, limit=limit, cursor=cursor, **filters
    )
    if as_json:
        return dump(page)
    kinds = ("input", "output", "cache_read", "cache_write")
    rows = (
        (
            *(when(r["created_at"]), r["request_id"], r["user_id"], r["route_id"], r["state"]),
            *(sum(r[f"{kind}_tokens"] for kind in kinds), r["credit_nanos"] / 10**9),
        )
        for r in page["rows"]
    )
    table("", "Time,Request,User,Route,State,Tokens>,Credits>", rows, "No usage matches.")
    return more(page)


@commands.command()
def decisions(
    since: Since = None,
    until: Until = None,
    user: User = None,
    session: _Session = None,
    error_code: Annotated[str | None, typer.Option(help="Only this refusal.")] = None,
    limit: Limit = 50,
    cursor: Cursor = None,
    config: Config = None,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """List decisions and refusals, newest first."""
    from .views import more, table, when

    filters = {"user": user, "session": session, "error_code": error_code, "cursor": cursor}
    page = ask(config, database, "decisions", since=since, until=until, limit=limit, **filters)
    if as_json:
        return dump(page)
    keys = "request_id", "user_id", "task_type", "route_id", "error_code"
    rows = ((when(row["created_at"]), *map(row.get, keys)) for row in page["rows"])
    table("", "Time,Request,User,Task,Route,Refusal", rows, "No decision matches.")
    return more(page)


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
            f"{found['route_id']}, {step['state']}"
            if found["route_id"]
            else f"refused with {found['error_code']}"
        )
        if row:
            ending += "".join(f" ({row[key]})" for key in ("http_status", "error_code") if row[key])
            ending += f", {views.text_of(row['credit_nanos'] / 10**9)} credits"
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
    from ..config_file import load_config
    from ..protocol.edits import export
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


@commands.command()
def export(
    output: Annotated[
        Path | None, typer.Option(help="A new file. By default, standard output.")
    ] = None,
    real_ids: Annotated[bool, typer.Option("--real-ids", help="In place of pseudonyms.")] = False,
    since: Since = None,
    until: Until = None,
    user: User = None,
    route: Route = None,
    session: _Session = None,
    state: _State = None,
    cursor: Cursor = None,
    config: Config = None,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """Write usage as CSV, or as JSON."""
    filters = {
        "since": since,
        "until": until,
        "user": user,
        "route": route,
        "session": session,
        "state": state,
    }
    format = "json" if as_json or (output and output.suffix.lower() == ".json") else "csv"
    result = ask(
        config, database, "export", format=format, pseudonyms=not real_ids, cursor=cursor, **filters
    )
    if output is None:
        sys.stdout.buffer.write(result["content"].encode())
    else:
        try:
            output.touch(0o600, exist_ok=False)
            # Spreadsheets read a CSV file as UTF-8 only if it starts with the mark.
            output.write_bytes(
                result["content"].encode("utf-8-sig" if format == "csv" else "utf-8")
            )
        except OSError as error:
            fail(f"{output} cannot be written: {error.strerror}")
        say(f"Wrote {result['rows']:,} rows to {output}.")
    if result["cursor"]:
        fail(
            f"it stopped early, after {result['rows']:,} rows; "
            f"go on with --cursor {result['cursor']}",
            3,
        )


@commands.command()
def audit(
    since: Since = None,
    until: Until = None,
    actor: Annotated[str | None, typer.Option(help="Only this principal.")] = None,
    action: Annotated[
        str | None, typer.Option(help="Only this action, such as update_user.")
    ] = None,
    limit: Limit = 50,
    cursor: Cursor = None,
    config: Config = None,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """List who changed or read what, newest first."""
    from .views import more, table, text_of, when

    page = ask(
        config,
        database,
        "audit_log",
        since=since,
        until=until,
        actor=actor,
        action=action,
        limit=limit,
        cursor=cursor,
    )
    if as_json:
        return dump(page)

    def summary(changes: object) -> object:
        if not isinstance(changes, list):
            return changes
        if (
            any(c["before"] is None and isinstance(c["after"], dict) for c in changes)
            and len(changes) > 1
        ):
            return f"{len(changes)} entries"
        return [f"{c['key']}: {text_of(c['before'])} -> {text_of(c['after'])}" for c in changes]

    rows = (
        (
            when(r["created_at"]),
            r["actor"],
            r["action"],
            r["target"],
            r["config_revision"],
            summary(r["changes"]),
        )
        for r in page["rows"]
    )
    table("", "Time,Actor,Action,Target,Revision>,Changes", rows)
    return more(page)
