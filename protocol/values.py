"""The values that a harness passes in and gets back. They check themselves, once."""

import re
from typing import Literal, TypeGuard, get_args

from attrs import field, frozen

TaskType = Literal[
    "general", "coding", "reasoning", "writing", "data_analysis", "vision", "tool_use"
]
Complexity = Literal["low", "medium", "high"]
Mode = Literal["manual", "quality_first", "credit_first", "auto"]
Strategy = Literal["quality_first", "credit_first"]

TASK_TYPES: tuple[TaskType, ...] = get_args(TaskType)
COMPLEXITIES: tuple[Complexity, ...] = get_args(Complexity)

AUTO = "auto"
CONVERSATION = "conversation"  # the usage kind of an ordinary request
MAX_DEPTH = 32  # of any document from outside
MAX_ID_BYTES = 256
MAX_TOKENS = 2**53 - 1  # the largest integer that canonical JSON can hold
ID_RULE = f"text of 1 to {MAX_ID_BYTES} bytes, with no control characters"

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def is_id(value: object) -> TypeGuard[str]:
    """Whether `value` can name a user, a session or a route."""
    return (
        type(value) is str
        and len(value) <= MAX_ID_BYTES
        and bool(value.strip())
        and not _UNPRINTABLE.search(value)
        and len(value.encode()) <= MAX_ID_BYTES
    )


def is_blank(value: object) -> bool:
    """An id like this is missing, where any other bad one is invalid."""
    return value is None or (isinstance(value, str) and not value.strip())


def is_nested_within(document: object, depth: int = MAX_DEPTH) -> bool:
    if not isinstance(document, dict | list):
        return True
    items = document.values() if isinstance(document, dict) else document
    return depth > 0 and all(is_nested_within(item, depth - 1) for item in items)


def check_count(name: str, value: object, least: int = 0) -> None:
    if type(value) is not int or not least <= value <= MAX_TOKENS:
        got = value if isinstance(value, int | float) else type(value).__name__
        raise ValueError(f"{name} must be a whole number from {least} to {MAX_TOKENS}, not {got}")


def plain_number(value: float) -> float:
    """Round for the record, so that every JSON encoder spells the number the same way."""
    rounded = round(float(value), 4)
    return int(rounded) if rounded.is_integer() else rounded


def text_size(text: str) -> int:
    """UTF-8 bytes, which follow token counts across scripts better than characters do."""
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def estimate_tokens(size: int) -> int:
    return (size + 3) // 4


@frozen
class Prompt:
    """What is new in this step of the conversation."""

    text: str = field(default="", repr=False)
    images: bool = field(default=False, kw_only=True)
    earlier_images: bool = field(default=False, kw_only=True)
    tools: bool = field(default=False, kw_only=True)
    tool_result: bool = field(default=False, kw_only=True)
    hint: TaskType | None = field(default=None, kw_only=True)
    context_tokens: int | None = field(default=None, kw_only=True)
    turn_key: int | None = field(default=None, kw_only=True, repr=False)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise TypeError(f"a prompt's text must be a str, not {type(self.text).__name__}")
        if self.hint is not None and self.hint not in TASK_TYPES:
            raise ValueError(f"hint must be one of {', '.join(TASK_TYPES)}")
        if self.context_tokens is not None:
            check_count("context_tokens", self.context_tokens)

    @property
    def needs_vision(self) -> bool:
        """An earlier turn's image is sent again, but says nothing of this turn's task."""
        return self.images or self.earlier_images

    @property
    def size(self) -> int:
        """The context's tokens, or else an estimate of the text's."""
        known = self.context_tokens
        return estimate_tokens(text_size(self.text)) if known is None else known


@frozen
class Usage:
    """A provider's token counts. The first four do not overlap; reasoning is part of output."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    estimated: bool = field(default=False, converter=bool)

    def __attrs_post_init__(self) -> None:
        check_count("input_tokens", self.input_tokens)
        check_count("output_tokens", self.output_tokens)
        check_count("cache_read_tokens", self.cache_read_tokens)
        check_count("cache_write_tokens", self.cache_write_tokens)
        check_count("reasoning_tokens", self.reasoning_tokens)

    @property
    def counts(self) -> tuple[int, int, int, int]:
        """The four counts that are charged, in the order of `TokenWeights`."""
        return (
            self.input_tokens,
            self.output_tokens,
            self.cache_read_tokens,
            self.cache_write_tokens,
        )

    @property
    def total_tokens(self) -> int:
        """The sum of the four counts that do not overlap."""
        return (
            self.input_tokens
            + self.output_tokens
            + self.cache_read_tokens
            + self.cache_write_tokens
        )


@frozen
class Classification:
    """What kind of work a prompt asks for, and which stage said so."""

    task_type: TaskType
    complexity: Complexity
    difficulty: float
    confidence: float
    source: str = "custom"
    reason: str | None = None  # `cached`, or why the LLM stage gave no usable answer

    def checked(self, source: str) -> "Classification":
        """One that came from outside the governor, made fit for the record."""
        numbers = self.difficulty, self.confidence
        if self.task_type not in TASK_TYPES or self.complexity not in COMPLEXITIES:
            raise ValueError("unknown task type or complexity")
        if not all(type(number) is not bool and 0 <= number <= 1 for number in numbers):
            raise ValueError("difficulty and confidence are from 0 to 1")
        difficulty, confidence = map(plain_number, numbers)
        return Classification(
            task_type=self.task_type,
            complexity=self.complexity,
            difficulty=difficulty,
            confidence=confidence,
            source=source,
        )


UNKNOWN = Classification("general", "medium", difficulty=0.5, confidence=0, source="none")
