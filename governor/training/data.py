"""The rows that training takes."""

from attrs import frozen


@frozen
class Example:
    text: str
    task_type: str
    complexity: str | None
    lang: str | None
    source: str


@frozen
class Outcome:
    """How a weak and a strong model scored on one prompt."""

    text: str
    weak: float
    strong: float
    source: str
    subject: str | None
