"""Commands for a harness in another process."""

from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from .options import DEFAULT_CONFIG, ConfigFile, Database
from .output import fail, reporting_errors, say

commands = typer.Typer()
dsh = typer.Typer(help="Govern DeepSeek Harness.", no_args_is_help=True)
commands.add_typer(dsh, name="dsh")

_Home = Annotated[Path, typer.Option(envvar="DSH_HOME", help="DeepSeek Harness's home.")]


@commands.command()
def serve(
    config: ConfigFile = DEFAULT_CONFIG,
    database: Database = None,
    socket: Annotated[Path | None, typer.Option(help="A Unix socket, in place of stdio.")] = None,
    default_directory: Annotated[
        Path | None, typer.Option(help="For the ledger, if the config names none.")
    ] = None,
) -> None:
    """Run the sidecar, which speaks length-prefixed msgpack."""
    import gc

    import uvloop

    from ..admin.config_file import load_config
    from ..core.governor import Governor
    from ..core.opening import open_governor
    from ..protocol.host import Harness
    from ..sidecar import serve_socket, serve_stdio

    def opener(harness: Harness) -> AbstractAsyncContextManager[Governor]:
        storage = load_config(config, default_directory).settings.storage
        ledger = database or storage.url or storage.path
        return open_governor(config, database=ledger, harness=harness)

    # This process is ours. A request makes few cycles, so the collector can run less often.
    gc.freeze()
    gc.set_threshold(20_000)
    with reporting_errors():
        if socket is None:
            uvloop.run(serve_stdio(opener))
        else:
            load_config(config)
            uvloop.run(serve_socket(opener, socket, lambda: say(f"Listening on {socket}")))


@contextmanager
def _changing_files() -> Iterator[None]:
    try:
        with reporting_errors():
            yield
    except OSError as error:
        fail(f"{error.filename} cannot be used: {error.strerror}")


@dsh.command()
def install(
    home: _Home,
    config: ConfigFile = DEFAULT_CONFIG,
    turn_max_tokens: Annotated[
        int, typer.Option(min=0, max=10**12, help="A task budget for each turn.")
    ] = 0,
    turn_max_seconds: Annotated[int, typer.Option(min=0, max=10**9, help="The same, in time.")] = 0,
) -> None:
    """Govern every profile of a DeepSeek Harness home."""
    import shlex

    from .. import dsh

    with _changing_files():
        dsh.install(
            config, home, turn_max_tokens=turn_max_tokens, turn_max_seconds=turn_max_seconds
        )
        ledger = shlex.join(dsh.ledger_options(config, home))
    say(f"DeepSeek Harness in {home} is governed from its next start.")
    say(f"To see what it spends: governor stats {ledger}")


@dsh.command()
def uninstall(home: _Home) -> None:
    """Put the home back as it was. The ledger stays."""
    from .. import dsh

    with _changing_files():
        say(f"Removed from {home}." if dsh.uninstall(home) else f"It is not installed in {home}.")
