"""How one part publishes its state to the others."""

from typing import Generic, TypeVar

T = TypeVar("T")


class Snapshot(Generic[T]):
    """The latest version of an immutable value. One part replaces it, and any part may read it."""

    __slots__ = ("current",)

    def __init__(self, current: T) -> None:
        self.current = current
