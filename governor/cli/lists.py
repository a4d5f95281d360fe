"""Commands that list or export the record."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from .options import (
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
)
from .output import dump, fail, say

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
    limit: Limit = None,
    cursor: Cursor = None,
    config: Config = None,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """List ended attempts, newest first."""
    from .views import credits_of, more, state_of, table, when

    filters = {"user": user, "route": route, "session": session, "state": state}
    page = ask(
        config, database, "usage", since=since, until=until, limit=limit, cursor=cursor, **filters
    )
    if as_json:
        return dump(page)
    kinds = ("input", "output", "cache_read", "cache_write")
    rows = (
        (
            *(when(r["created_at"]), r["request_id"], r["user_id"], r["route_id"], state_of(r)),
            *(sum(r[f"{kind}_tokens"] for kind in kinds), credits_of(r)),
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
    limit: Limit = None,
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
        names = "" if real_ids else " Users have pseudonyms; --real-ids names them."
        say(f"Wrote {result['rows']:,} rows to {output}.{names}")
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
    limit: Limit = None,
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
