"""A provider's error as plain facts, whichever shape its body has."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import NamedTuple

import orjson
from attrs import field, frozen

_WORD_KEYS = {"code", "type", "status", "status_code", "error_code", "error_type"}
_TEXT_KEYS = {"message", "msg", "error", "detail", "raw"}
_PARAMETER_KEYS = {"param", "loc"}
_NESTING_KEYS = {"error", "message", "detail", "details", "metadata", "raw", "innererror"}
_MAX_DEPTH, _MAX_ITEMS, _MAX_TEXT = 8, 20, 4000


class Wait(NamedTuple):
    seconds: float | None = None
    is_unreadable: bool = False  # the provider asked for a wait, but not for a valid one


@frozen(kw_only=True)
class ErrorReport:
    """It holds the provider's own words, so it is never stored or logged."""

    status: int | None = None
    words: tuple[str, ...] = field(default=(), repr=False)  # its codes and types, in lower case
    message: str = field(default="", repr=False)
    parameters: tuple[str, ...] = field(default=(), repr=False)  # that it points at
    wait: Wait = Wait()
    should_retry: bool = False  # by the header that the SDKs obey


def report_of(
    status: object, body: object, headers: Mapping[str, str] | None = None, now: float = 0
) -> ErrorReport:
    """Inside a stream or a reply of status 200, a code that looks like a status stands for it."""
    words, texts, parameters = [], [], []
    for key, value in _leaves("error", body, _MAX_DEPTH):
        if key in _WORD_KEYS:
            words.append(value.lower())
        elif key in _PARAMETER_KEYS:
            parameters.append(value)
        elif key in _TEXT_KEYS:
            texts.append(value[:_MAX_TEXT])
    known = int(status) if isinstance(status, int) and 100 <= status <= 599 else None
    if known is None or known < 400:
        stated = (word for word in words if len(word) == 3 and word.isascii() and word.isdecimal())
        known = next((int(word) for word in stated if "400" <= word < "600"), known)
    headers = headers or {}
    milliseconds = wait_of(headers.get("retry-after-ms"), now).seconds
    wait = wait_of(headers.get("retry-after"), now)
    return ErrorReport(
        status=known,
        words=tuple(words),
        message="\n".join(texts)[:_MAX_TEXT],
        parameters=tuple(parameters),
        wait=wait if milliseconds is None else Wait(milliseconds / 1000),
        should_retry=headers.get("x-should-retry") == "true",
    )


def _leaves(key: str, value: object, depth: int) -> Iterator[tuple[str, str]]:
    if isinstance(value, str | bytes) and value[:1] in ("{", "[", b"{", b"["):
        with suppress(ValueError):  # a gateway quotes the error of the provider behind it
            value = orjson.loads(value)
    if isinstance(value, str | int):
        yield key, str(value)
    elif depth and isinstance(value, Mapping) and key in _NESTING_KEYS:
        for name, item in value.items():
            yield from _leaves(str(name).lower(), item, depth - 1)
    elif depth and isinstance(value, list):
        for item in value[:_MAX_ITEMS]:
            yield from _leaves(key, item, depth - 1)


def wait_of(retry_after: object, now: float) -> Wait:
    """From a number of seconds, or the text of a `Retry-After` header."""
    if retry_after is None:
        return Wait()
    try:
        date = parsedate_tz(str(retry_after))
        seconds = max(0, mktime_tz(date) - now) if date else float(str(retry_after))
    except (ValueError, OverflowError):
        return Wait(is_unreadable=True)
    return Wait(seconds) if 0 <= seconds < math.inf else Wait(is_unreadable=True)
