"""How a blocking class is made from an async one, with no signature written twice."""

from collections.abc import Awaitable, Callable
from functools import partial, wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from .processes import PerProcess
from .thread import GovernorThread

A = TypeVar("A")
T = TypeVar("T")
W = TypeVar("W")
P = ParamSpec("P")


class Wrapper(Generic[A]):
    """Holds an async object that lives on the governor's thread.

    `remake` gives a forked child an equal object on its own governor.
    """

    def __init__(
        self, thread: PerProcess[GovernorThread], wrapped: A, remake: Callable[[], A]
    ) -> None:
        self._thread = thread
        self._wrapped = PerProcess(wrapped, remake)

    @overload
    def _call(self, work: Callable[[A], Awaitable[T]]) -> T: ...

    @overload
    def _call(self, work: Callable[[A], T]) -> T: ...

    def _call(self, work: Callable[[A], Any]) -> Any:
        """Run `work` with the async object on the governor's thread, and wait for its result."""
        return self._thread.get().portal.call(partial(work, self._wrapped.get()))


@overload
def blocking(
    method: Callable[Concatenate[A, P], Awaitable[T]],
) -> Callable[Concatenate[Wrapper[Any], P], T]: ...


@overload
def blocking(
    method: Callable[Concatenate[A, P], T],
) -> Callable[Concatenate[Wrapper[Any], P], T]: ...


def blocking(method: Callable[..., Any]) -> Callable[..., Any]:
    """A method of the async class as one of its wrapper, with the same signature and docstring."""

    @wraps(method)
    def call(self: Wrapper[Any], /, *arguments: Any, **options: Any) -> Any:
        return self._call(lambda wrapped: method(wrapped, *arguments, **options))

    return call


def parameters_of(
    method: Callable[Concatenate[A, P], object],
) -> Callable[[Callable[Concatenate[W, ...], T]], Callable[Concatenate[W, P], T]]:
    """Give a wrapper's method the parameters and docstring of `method`, and its own result."""

    def decorate(own: Callable[..., T]) -> Callable[..., T]:
        return wraps(method, assigned=["__doc__"])(own)

    return decorate
