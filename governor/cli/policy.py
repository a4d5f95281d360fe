"""Commands that show and change policy."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .options import (
    DEFAULT_CONFIG,
    Changes,
    Config,
    Cursor,
    Database,
    Json,
    Limit,
    Revision,
    ask,
    patch_of,
    with_admin,
)
from .output import FAILED, dump, fail, say, warn

if TYPE_CHECKING:
    from ..admin import Admin

commands = typer.Typer()


_Remove = Annotated[bool, typer.Option("--remove", help="Take it out of the policy.")]


def _change(
    config: Path | None,
    database: str | None,
    as_json: bool,
    revision: int | None,
    changes: list[str] | None,
    kind: str,
    *name: str | None,
    remove: bool = False,
) -> None:
    if None in name or (changes and remove):
        fail(f"name the {kind}, and then give either --set or --remove")
    patch = patch_of(changes)
    if taken := patch.keys() & {"route", "user_id", "expected_revision"}:
        fail(f"{taken.pop()} is not a key that --set can change")

    async def change(admin: "Admin") -> int:
        from ..protocol.config.schema import suggest
        from ..protocol.config.warnings import warnings_about

        before, method = await admin._policy(), f"{'remove' if remove else 'update'}_{kind}"
        now: int = await getattr(admin, method)(*name, expected_revision=revision, **patch)
        after, catalogue = await admin._policy(), admin._system.catalogue.current
        for old, new in ((before.models, after.models), (before.users, after.users)):
            for added in new.keys() - old.keys():
                warn(f"{added} was not in the policy, so this added it{suggest(added, old)}")
        for warning in sorted(
            {*warnings_about(after, catalogue)} - {*warnings_about(before, catalogue)}
        ):
            warn(warning)
        return now

    now = with_admin(config, database, change)
    dump({"revision": now}) if as_json else say(f"The policy is at revision {now}.")


@commands.command()
def models(
    route: Annotated[str | None, typer.Argument(help="One model, to show or change.")] = None,
    changes: Changes = None,
    remove: _Remove = False,
    revision: Revision = None,
    config: Config = None,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """List the models, or change one."""
    if changes or remove:
        return _change(config, database, as_json, revision, changes, "model", route, remove=remove)
    from ..protocol.values import TASK_TYPES
    from .views import table

    found = ask(config, database, "models")
    found["rows"] = [row for row in found["rows"] if route in (None, row["route"])]
    if route and not found["rows"]:
        fail(f"no model has the route {route!r}", FAILED)
    if as_json:
        return dump(found)
    rows = []
    for row in found["rows"]:
        scores = row.pop("quality")
        same = len(scores) == len(TASK_TYPES) and len({*scores.values()}) == 1
        row.pop("active")
        known = [row.pop(key) for key in ("route", "enabled", "multiplier")]
        rows.append([*known, scores["general"] if same else scores or None, row or None])
    return table("", "Route,Enabled,Multiplier>,Quality,Other keys", rows, "There are no models.")


@commands.command()
def users(
    user: Annotated[str | None, typer.Argument(help="The user to change.")] = None,
    changes: Changes = None,
    remove: _Remove = False,
    revision: Revision = None,
    limit: Limit = None,
    cursor: Cursor = None,
    config: Config = None,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """List the users and what they have spent this month, or change one."""
    if changes or remove:
        return _change(config, database, as_json, revision, changes, "user", user, remove=remove)
    from .views import more, table

    page = ask(config, database, "users", user=user, limit=limit, cursor=cursor)
    if as_json:
        return dump(page)
    rows = (
        (r["user_id"], r["display_name"], r["spent_credits"], r["limit_credits"], r["policy"])
        for r in page["rows"]
    )
    table("", "User,Name,Spent>,Limit>,Policy", rows, "No user has a policy or has spent anything.")
    return more(page)


@commands.command()
def routing(
    changes: Changes = None,
    revision: Revision = None,
    config: Config = None,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """Show or change the sections that hold for everyone."""
    if changes:
        return _change(config, database, as_json, revision, changes, "routing")
    return (dump if as_json else _say_yaml)(ask(config, database, "routing"))


def _say_yaml(document: object) -> None:
    """In ASCII, with escapes, so that no terminal changes a name on its way to a file."""
    import yaml

    say(yaml.safe_dump(document, sort_keys=False).strip())


@commands.command("export-policy")
def export_policy(config: Config = None, database: Database = None) -> None:
    """Print the policy in force, as a config file."""
    _say_yaml(ask(config, database, "export_policy"))


@commands.command()
def bind(
    session: str,
    user: str,
    expires_at: Annotated[str | None, typer.Option(help="Such as 2027-03-31T18:00Z.")] = None,
    config: Config = None,
    database: Database = None,
) -> None:
    """Bind a session to a user, renew its binding, or take back its revocation."""
    ask(config, database, "bind", session_id=session, user_id=user, expires_at=expires_at)
    say(f"{session} is bound to {user}.")


@commands.command("import")
def import_policy(
    yes: Annotated[bool, typer.Option("--yes", help="Apply it without asking.")] = False,
    config: Config = None,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """Show how the config file differs from the ledger's policy, and apply it."""
    from ..protocol.codec import shown
    from .views import table

    file = config or DEFAULT_CONFIG
    difference = shown(
        with_admin(file, database, lambda admin: admin.diff_policy(file), create=True)
    )
    changes = difference["changes"]
    if not as_json:
        table(
            "",
            "Key,In the ledger,In the file",
            (c.values() for c in changes),
            "The ledger has this policy.",
        )
    apply = yes or not changes or (not as_json and typer.confirm("Apply these changes?"))
    if apply:
        difference["revision"] = with_admin(
            file,
            database,
            lambda admin: admin.import_policy(file, expected_revision=difference["revision"]),
        )
    if as_json:
        dump(difference | {"applied": apply})
    elif apply:
        say(f"The policy is at revision {difference['revision']}.")
    if not apply:
        fail("nothing was changed; --yes applies it", FAILED)
