"""The options that commands share, and running a command against the admin service."""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from .output import BadInput, reporting_errors

if TYPE_CHECKING:
    from ..admin import Admin

T = TypeVar("T")

DEFAULT_CONFIG = Path("governor.yml")

ConfigFile = Annotated[Path, typer.Option(help="The config file.")]
Config = Annotated[Path | None, typer.Option(help="The config file. By default, governor.yml.")]
Database = Annotated[str | None, typer.Option(help="The ledger, in place of the config's.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Since = Annotated[str | None, typer.Option(help="The first day, such as 2027-03-01.")]
Until = Annotated[str | None, typer.Option(help="The last day. By default, today.")]
User = Annotated[str | None, typer.Option(help="Only this user.")]
Route = Annotated[str | None, typer.Option(help="Only this route.")]
Limit = Annotated[int | None, typer.Option(help="Rows on a page: 50 by default, 200 at most.")]
Cursor = Annotated[str | None, typer.Option(help="Where an earlier page stopped.")]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key. Repeat for more."),
]
Revision = Annotated[int | None, typer.Option(help="Refuse if the policy is at another revision.")]


def config_path(config: Path | None, database: str | None) -> Path | None:
    if config is None and database is None and not DEFAULT_CONFIG.exists():
        raise BadInput(
            "there is no governor.yml here; give --config or --database, or run `governor init`"
        )
    return config or (None if database else DEFAULT_CONFIG)


def _harness_ledger(config: Path) -> Path | None:
    """A change to any other ledger would not bind DeepSeek Harness."""
    if not (home := os.environ.get("DSH_HOME")):
        return None
    from ..dsh import installed_ledger

    ledger = installed_ledger(config, home)
    if ledger and (beside := config.with_name(ledger.name)).exists():
        raise BadInput(
            f"{config} has two ledgers; give --database {ledger} for DeepSeek Harness's, "
            f"or --database {beside}"
        )
    return ledger


def ledger_for(config: Path | None, database: str | None) -> str | Path | None:
    """The ledger that a command works on, if it is not the one that the config names."""
    return database or (config and _harness_ledger(config))


def with_admin(
    config: Path | None,
    database: str | None,
    work: "Callable[[Admin], Awaitable[T]]",
    *,
    create: bool = False,
) -> T:
    import anyio

    from ..core.opening import open_admin

    async def main() -> T:
        file = config_path(config, database)
        ledger = ledger_for(file, database)
        async with open_admin(file, database=ledger, create=create, on_thread=True) as admin:
            return await work(admin)

    with reporting_errors():
        return anyio.run(main)


def ask(config: Path | None, database: str | None, method: str, /, **arguments: Any) -> Any:
    """An option that was left out takes the method's own default."""
    given = {name: value for name, value in arguments.items() if value is not None}
    return with_admin(config, database, lambda admin: admin.call(method, given))


def _path_of(key: str) -> list[str]:
    """A model's or a user's name may have dots, so it runs up to the first key that can follow."""
    from ..protocol.config.policy import ModelPolicy, UserPolicy
    from ..protocol.config.schema import readers_of

    table, *parts = key.split(".")
    if table.lower() not in ("models", "users", "groups") or len(parts) < 2:
        return [table, *parts]
    keys = readers_of(ModelPolicy) | readers_of(UserPolicy)
    end = next((n for n, part in enumerate(parts) if n and part.lower() in keys), len(parts) - 1)
    return [table, ".".join(parts[:end]), *parts[end:]]


def patch_of(changes: list[str] | None) -> dict[str, Any]:
    """`a.b=1` is `{a: {b: 1}}`. A value is YAML, and an empty one is the default."""
    from ..admin.config_file import parse_yaml

    patch: dict[str, Any] = {}
    with reporting_errors():
        for change in changes or ():
            key, equals, text = change.partition("=")
            *sections, name = _path_of(key.strip())
            within = patch
            for section in sections:
                within = within.setdefault(section, {}) if isinstance(within, dict) else within
            if not equals or not isinstance(within, dict):
                raise BadInput(f"--set takes KEY=VALUE, with each key once, not {change!r}")
            within[name] = parse_yaml(text.encode(errors="replace"), f"--set {key}")
    return patch
