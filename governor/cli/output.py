"""Writing to the terminal. Users' text is never read as markup or as an escape sequence."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

import typer

FAILED, BAD_INPUT = 1, 2

_CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class BadInput(Exception):
    pass


def printable(text: str) -> str:
    return _CONTROLS.sub("?", text)


def say(text: str) -> None:
    typer.echo(printable(text))


def dump(document: object) -> None:
    typer.echo(json.dumps(document, indent=2))


def warn(message: str) -> None:
    typer.echo(printable(f"warning: {message}"), err=True)


def fail(message: str, status: int = BAD_INPUT) -> NoReturn:
    typer.echo(printable(f"error: {message}"), err=True)
    raise typer.Exit(status)


@contextmanager
def reporting_errors() -> Iterator[None]:
    from ..protocol.errors import Code, GovernorError

    try:
        yield
    except BadInput as error:
        fail(str(error))
    except GovernorError as error:
        fail(str(error), BAD_INPUT if error.code is Code.CONFIG_INVALID else FAILED)


@contextmanager
def needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        fail(f'{error.name} is not installed; in a clone, run: pip install ".[{extra}]"')


@contextmanager
def working(what: str) -> Iterator[Callable[[int], None]]:
    """Show that long work is going on. Give what this yields the number of rows so far."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    columns = SpinnerColumn(), "{task.description}", TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as progress:
        task = progress.add_task(what, total=None)
        yield lambda rows: progress.update(task, description=f"{what}: {rows:,} rows")
