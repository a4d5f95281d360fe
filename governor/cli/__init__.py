"""The `governor` command. Each command imports what it needs, so that `--help` is quick."""

import sys
from io import TextIOWrapper
from typing import Annotated

import typer

from . import budgets, harnesses, lists, operating, policy, reports, setting_up

app = typer.Typer(
    help="Govern an agent's model calls.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # formatting the help with Rich would double its time
)
for _group in (setting_up, policy, budgets, reports, lists, operating, harnesses):
    app.add_typer(_group.commands)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"llm-governor {version('llm-governor')}")
        raise typer.Exit


@app.callback()
def _start(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal may not show every user's script
