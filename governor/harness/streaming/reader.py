"""What a stream needs to know of a protocol."""

from typing import Any, Protocol


class Reader(Protocol):
    """Knows one protocol's events. It tells the attempt about output and usage."""

    @property
    def has_output(self) -> bool:
        """Whether any event so far had output."""

    @property
    def finished(self) -> bool:
        """Whether the end marker has come. Usage may still follow it."""

    def read(self, event: Any) -> bool:
        """Take note of an event, and say whether the caller is to see it."""

    def end(self) -> None:
        """The body is over. Raises if it was empty or cut short."""

    def fail(self, error: Exception) -> None:
        """The provider's stream raised this. It may raise something clearer."""
