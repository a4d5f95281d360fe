"""Named queries. The host sends a function's name and plain arguments, and the worker runs it."""

from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from .backends.sql import Db

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

IS_BRIEF: dict[Callable[..., Any], bool] = {}
"""Every query that has been declared."""


def query(function: F) -> F:
    """A read on one snapshot, which may take long. It takes the connection first."""
    IS_BRIEF[function] = False
    return function


def brief_query(function: F) -> F:
    """A read that a call may be waiting for. It has a connection that no report can hold up."""
    IS_BRIEF[function] = True
    return function


class Reader(Protocol):
    """`Ledger.read`, for a part that needs no more of the ledger."""

    def __call__(
        self, query: Callable[Concatenate[Db, P], T], /, *arguments: P.args, **options: P.kwargs
    ) -> Awaitable[T]: ...
