"""What a stream needs to know of a protocol."""

from typing import Any, Protocol


class Reader(Protocol):
    """Knows one protocol's events. It tells the attempt about output and usage."""

    has_output: bool

    @property
    def finished(self) -> bool:
        """Whether the end marker has come. Usage may still follow it."""

    def read(self, event: Any) -> bool:
        """Take note of an event, and say whether the caller is to see it."""

    def end(self) -> None:
        """The body is over. Raises if it was empty or cut short."""
