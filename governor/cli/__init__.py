"""The `governor` command."""

import sys
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated

import typer

from .output import needing, reporting_errors, say

app = typer.Typer(
    help="Govern an agent's model calls.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.callback()
def _start() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal may not show every user's script


@app.command()
def check(
    config: Annotated[Path, typer.Option(help="The config file.")] = Path("governor.yml"),
) -> None:
    """Check a config file, and list every problem in it."""
    from ..config_file import load_config

    with reporting_errors():
        policy = load_config(config).policy
    say(f"{config} is valid: {len(policy.models)} models, {len(policy.users)} users.")


@app.command("import")
def import_policy(
    config: Annotated[Path, typer.Option(help="The config file.")] = Path("governor.yml"),
) -> None:
    """Replace the ledger's policy with the config file's."""
    import anyio

    from ..governor import open_governor

    async def apply() -> int:
        async with open_governor(config) as governor:
            return await governor.admin.import_policy(config)

    with reporting_errors():
        say(f"The policy is at revision {anyio.run(apply)}.")


@app.command()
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
) -> None:
    """Govern real SDK calls to a simulated provider. It needs no key and no network."""
    with needing("demo"):
        from .demo import run
    with reporting_errors():
        run(prompts, config, directory)


@app.command()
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
