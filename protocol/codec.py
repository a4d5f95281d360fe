"""Stored bodies are msgpack. Hashes are over canonical JSON (RFC 8785)."""

from collections.abc import Mapping
from decimal import Decimal
from hashlib import sha256
from typing import Any, TypeVar

import attrs
import msgpack
import orjson
from cattrs import Converter

from .canonical import weights_from, weights_text
from .quota.prices import TokenWeights
from .values import plain_number

T = TypeVar("T")


def _decimal_text(number: Decimal) -> str:
    text = f"{number:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


_converter = Converter()
_converter.register_unstructure_hook(Decimal, _decimal_text)
_converter.register_structure_hook(Decimal, lambda text, _: Decimal(text))
_converter.register_unstructure_hook(float, plain_number)
_converter.register_structure_hook(float, lambda number, _: plain_number(number))
_converter.register_unstructure_hook(TokenWeights, weights_text)
_converter.register_structure_hook(TokenWeights, lambda text, _: weights_from(text))


def plain(record: object) -> Any:
    return _converter.unstructure(record)


def pack(record: object) -> bytes:
    body: bytes = msgpack.packb(plain(record))
    return body


def unpack(body: bytes, cls: type[T]) -> T:
    return _converter.structure(msgpack.unpackb(body), cls)


def digest(document: object) -> str:
    """SHA-256 of the canonical form.

    orjson's sorted output is that form as long as keys are ASCII, integers are below 2**53 and
    other numbers went through `plain_number`.
    """
    return sha256(orjson.dumps(document, option=orjson.OPT_SORT_KEYS)).hexdigest()


def affinity_key(token: str) -> str:
    """What is stored of a response id or a signature."""
    return sha256(token.encode(errors="replace")).hexdigest()[:32]


def shown(value: Any) -> Any:
    """A result as JSON-like data."""
    if isinstance(value, Mapping):
        return {key: shown(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [shown(item) for item in value]
    if isinstance(value, Decimal):
        # The text is the last resort, for a number that a float would change.
        number = int(value) if value == int(value) else float(value)
        return number if Decimal(str(number)) == value else _decimal_text(value)
    if not attrs.has(type(value)):
        return value
    return shown(
        value.document() if hasattr(value, "document") else attrs.asdict(value, recurse=False)
    )
