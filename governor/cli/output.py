"""Writing to the terminal. Users' text is never read as markup or as an escape sequence."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import typer

from ..protocol.errors import Code, GovernorError

FAILED, BAD_INPUT = 1, 2

_CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class BadInput(Exception):
    pass


def printable(text: str) -> str:
    return _CONTROLS.sub("?", text)


def say(text: str) -> None:
    typer.echo(printable(text))


def fail(message: str, status: int = BAD_INPUT) -> NoReturn:
    typer.echo(printable(f"error: {message}"), err=True)
    raise typer.Exit(status)


@contextmanager
def reporting_errors() -> Iterator[None]:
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
