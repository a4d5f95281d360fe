"""Commands that look after the ledger."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .options import Config, Database, Json, ask, config_path, ledger_for, with_admin
from .output import FAILED, BadInput, dump, needing, reporting_errors, say, working

if TYPE_CHECKING:
    from ..protocol.config.settings import StorageSettings

commands = typer.Typer()

Port = Annotated[int | None, typer.Option(help="By default, the config's, or any free one.")]
Browser = Annotated[bool, typer.Option(help="Open a browser.")]


@commands.command()
def health(config: Config = None, database: Database = None, as_json: Json = False) -> None:
    """Test that the ledger takes a write."""
    found = ask(config, database, "health")
    if as_json:
        dump(found)
    else:
        say(
            f"{'Healthy' if found['ok'] else 'Not healthy'}, "
            f"at revision {found['config_revision']}."
        )
        for kind in ("problem", "warning"):
            for message in found[f"{kind}s"]:
                say(f"{kind}: {message}")
    raise typer.Exit(0 if found["ok"] else FAILED)


@commands.command()
def verify(config: Config = None, database: Database = None, as_json: Json = False) -> None:
    """Recompute the totals, charges and hashes from the rows."""
    with working("Verifying"):
        found = ask(config, database, "verify")
    if as_json:
        dump(found)
    else:
        verdict = "All agree." if found["ok"] else "These differ:"
        say(
            f"Checked {found['decisions']:,} decisions and "
            f"{found['usage_rows']:,} usage rows. {verdict}"
        )
        for difference in found["differences"]:
            say(f"  - {difference}")
    raise typer.Exit(0 if found["ok"] else FAILED)


@commands.command()
def backup(file: Path, config: Config = None, database: Database = None) -> None:
    """Copy the ledger to a new file, while calls go on."""
    with working("Copying"):
        with_admin(config, database, lambda admin: admin.backup(file))
    say(f"Wrote {file}.")


@commands.command()
def migrate(
    source: Annotated[Path, typer.Argument(help="The SQLite ledger. It is left as it is.")],
    config: Config = None,
    database: Annotated[str | None, typer.Option(help="In place of storage.url.")] = None,
) -> None:
    """Copy a SQLite ledger into an empty PostgreSQL database, and verify it."""
    from ..storage import transfer
    from ..storage.backends.location import Location, local_path
    from ..storage.backends.sqlite import SqliteBackend

    with _copying() as progress:
        storage = _storage_settings(config, database)
        if not (target := Location.of(storage, database)).is_server:
            raise BadInput("give a postgresql:// URL, in storage.url or with --database")
        old = SqliteBackend(local_path(storage, source), storage, create=False)
        report = transfer.move(old, target.backend(storage, create=True), progress)
    say(f"Copied {report.decisions:,} decisions and {report.usage_rows:,} usage rows. All agree.")


@commands.command()
def restore(
    file: Annotated[Path, typer.Argument(help="A backup. It is left as it is.")],
    config: Config = None,
    database: Database = None,
) -> None:
    """Put a backup in the ledger's place, and keep the old ledger aside."""
    from ..storage import transfer
    from ..storage.backends.location import Location, local_path

    with _copying() as progress:
        storage = _storage_settings(config, database)
        target = Location.of(storage, ledger_for(config_path(config, database), database))
        backup = local_path(storage, file)
        if not backup.is_file() or str(backup) == target.address:
            raise BadInput(f"{file} is not a backup; name a file that `governor backup` wrote")
        report, aside = transfer.restore(backup, target.backend(storage, create=True), progress)
    say(f"Restored {report.decisions:,} decisions and {report.usage_rows:,} usage rows. All agree.")
    say(f"What was there before is kept in {aside}")


def _storage_settings(config: Path | None, database: str | None) -> "StorageSettings":
    from ..admin.config_file import load_config

    return load_config(config_path(config, database) or {}).settings.storage


@contextmanager
def _copying() -> Iterator[Callable[[int, int], None]]:
    from rich.console import Console
    from rich.progress import Progress

    with reporting_errors(), Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Copying and verifying", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total + 1)


@commands.command()
def prune(config: Config = None, database: Database = None, as_json: Json = False) -> None:
    """Delete the records that `retention` no longer keeps."""
    with working("Pruning") as progress:
        gone = with_admin(config, database, lambda admin: admin.prune(progress=progress))
    if as_json:
        dump(gone)
    elif gone:
        say("Deleted " + ", ".join(f"{kind}: {count:,}" for kind, count in gone.items()))
    else:
        say("Retention is off. To turn it on: governor routing --set retention.usage_days=400")


@commands.command()
def console(
    port: Port = None, browser: Browser = True, config: Config = None, database: Database = None
) -> None:
    """Serve the web console and the HTTP API on loopback."""
    import threading
    import webbrowser

    from ..admin.config_file import load_config
    from ..storage.backends.location import local_path

    with needing("console"):
        from ..web.local import serve

    def ready(url: str, token: Path, sign_in: Path) -> None:
        say(
            f"The console is at {url} until Ctrl-C.\nTo sign in, open "
            f"{sign_in.as_uri()}\nThe API's token is in {token}"
        )
        if browser:
            threading.Thread(target=webbrowser.open, args=[sign_in.as_uri()], daemon=True).start()

    with reporting_errors():
        loaded = load_config(config_path(config, database) or {})
        settings, beside = loaded.settings, local_path(loaded.settings.storage, database)
    chosen = port if port is not None else settings.compat_api.port or settings.ui.port or 0
    with_admin(
        config, database, lambda admin: serve(admin, settings.compat_api, chosen, beside, ready)
    )
