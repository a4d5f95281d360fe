"""Commands for a first use."""

from pathlib import Path
from typing import Annotated

import typer

from . import operating
from .options import DEFAULT_CONFIG, ConfigFile, Json
from .output import dump, fail, needing, reporting_errors, say, warn

commands = typer.Typer()


@commands.command()
def demo(
    prompts: Annotated[
        Path | None,
        typer.Option(help="Your own prompts: one a line, or JSON Lines with a `text` key."),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(help="Your own policy, in place of the demo's.")
    ] = None,
    directory: Annotated[Path, typer.Option(help="Where each run leaves its ledger.")] = Path(
        "governor-demo"
    ),
    console: Annotated[
        bool, typer.Option("--console", help="Add a month of traffic, and open the console.")
    ] = False,
    port: operating.Port = None,
    browser: operating.Browser = True,
) -> None:
    """Govern real SDK calls to a simulated provider. It needs no key and no network."""
    with needing("demo"):
        from .demo import run
    with reporting_errors():
        ledger = run(prompts, config, directory, with_history=console)
    if console:
        operating.console(port, browser, None, str(ledger))


@commands.command()
def init(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Write a commented config file to start from."""
    try:
        with config.open("xb") as file:
            file.write(Path(__file__).with_name("starter.yml").read_bytes())
    except OSError as error:
        fail(f"{config} cannot be written: {error.strerror}")
    say(f"Wrote {config}. Put your models in it, then run `governor import` to make the ledger.")


@commands.command()
def check(config: ConfigFile = DEFAULT_CONFIG, as_json: Json = False) -> None:
    """Check a config file, and list every problem in it."""
    from ..core.opening import check_config
    from ..protocol.config.catalogue import Catalogue
    from ..protocol.config.warnings import warnings_about

    with reporting_errors():
        policy = check_config(config).policy
    models, users, warnings = (
        len(policy.models),
        len(policy.users),
        warnings_about(policy, Catalogue()),
    )
    if as_json:
        return dump({"valid": True, "models": models, "users": users, "warnings": warnings})
    for warning in warnings:
        warn(warning)
    return say(f"{config} is valid: {models} models, {users} users.")


@commands.command()
def train(
    data: Annotated[list[Path], typer.Option(help="JSON Lines with `text` and `task_type`.")],
    outcomes: Annotated[
        list[Path] | None, typer.Option(help="JSON Lines with `text`, `weak` and `strong`.")
    ] = None,
    output: Path = Path("classifier.bin"),
    seed: int = 0,
) -> None:
    """Train the local classifier on labelled prompts."""
    with needing("train"):
        from .train import run
    with reporting_errors():
        run(data, outcomes or [], output, seed)
