"""What a server's 400 or 422 teaches about its route."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from .errors import ErrorReport
from .quirks import CHAT_LIMIT_KEYS, Quirks

_UNSUPPORTED = re.compile(
    r"unsupported|not support|isn't supported|unknown (parameter|name|field|argument)"
    r"|unrecognized (request argument|key)|unexpected (keyword|field)|extra.(inputs|forbidden)"
    r"|not (permitted|allowed|enabled)|is deprecated|cannot both be|may only be set",
    re.IGNORECASE,
)
# These depend on the value, or on another parameter. So they say nothing about the next request.
_CONDITIONAL = re.compile(
    r"cannot both|may only be|\bwhen\b|\bwhile\b|\bunless\b|\bwithout\b|together"
    r"|supported (values|levels)|unsupported.value(?!.*only the default)",
    re.IGNORECASE | re.DOTALL,
)
_ABOUT_OUTPUT = re.compile(r"max_?(\w+_?)?tokens|maximum tokens", re.IGNORECASE)
_MOST_OUTPUT = re.compile(
    r"(?:at most|expected a value <=|less than or equal to|model limit of|\d > |\[1,)"
    r"\s*`?(?P<most>\d+)|to (?P<past>\d+) \(exclusive\)",
    re.IGNORECASE,
)
_NEVER_DROPPED = {"model", "messages", "input", "stream"}


class Lesson(NamedTuple):
    quirks: Quirks
    is_lasting: bool  # it holds for any request to the route


def is_rejection(report: ErrorReport) -> bool:
    """Whether this model will not take a request that another model may."""
    said = " ".join((*report.words, report.message))
    return bool(_UNSUPPORTED.search(said) or _most_output(report))


def _most_output(report: ErrorReport) -> int | None:
    if not _ABOUT_OUTPUT.search(" ".join((*report.parameters, report.message))):
        return None
    found = _MOST_OUTPUT.search(report.message)
    if found is None:
        return None
    return int(found["most"]) if found["most"] else int(found["past"]) - 1


def lesson_of(report: ErrorReport, sent: Mapping[str, Any]) -> Lesson | None:
    if most := _most_output(report):
        return Lesson(Quirks(max_output_tokens=most), is_lasting=True)
    said = " ".join((report.message, *report.words))
    named = {key for key in sent.keys() - _NEVER_DROPPED if _is_named(key, report)}
    # Without its `stream_options`, a stream has no usage. So that goes only if it is all ours.
    if sent.get("stream_options") != {"include_usage": True}:
        named.discard("stream_options")
    if not named or not _UNSUPPORTED.search(said):
        return None
    limit_key = None
    if limit_keys := named.intersection(CHAT_LIMIT_KEYS):
        limit_key = next((key for key in CHAT_LIMIT_KEYS if key not in limit_keys), None)
    quirks = Quirks(rejected=frozenset(named - limit_keys), limit_key=limit_key)
    pointed_at = " ".join((*report.parameters, said))
    is_about_a_part = any(re.search(rf"\b{re.escape(key)}[.\[]\w", pointed_at) for key in named)
    return Lesson(quirks, is_lasting=not (is_about_a_part or _CONDITIONAL.search(said)))


def _is_named(key: str, report: ErrorReport) -> bool:
    """As the API spells it, or in camel case. The error's own pointer is trusted over its prose."""
    pointers = [name for name in report.parameters if name != "body"]
    if pointers:
        return any(re.split(r"[.\[]", name)[0] == key for name in pointers)
    return bool(re.search(rf"(?<![\w.]){key.replace('_', '_?')}\b", report.message, re.IGNORECASE))
