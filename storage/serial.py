"""Our own values as msgpack, for the frames between the host and its worker.

A record is a list: a tag that names its class, and then its fields. So a new field or command
needs no code here. This is not a stored format, since both ends run the same release.
"""

from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from enum import Enum
from functools import cache, lru_cache
from importlib import import_module
from operator import attrgetter
from typing import Any
from zlib import crc32

import attrs
import msgpack
from msgpack import ExtType

from ..protocol.decision import CandidateSet
from ..protocol.quota.limits import Limits

_PACKAGE = __name__.rsplit(".", 2)[0]
_TAG, _PACKED, _LIMITS, _RANKING, _REPEAT = range(5)
_BUILT_IN: dict[str, Callable[[list[Any]], Any]] = {
    "tuple": tuple,
    "frozenset": frozenset,
    "Decimal": lambda parts: Decimal(*parts),
    "int": lambda parts: int(*parts),  # one that needs more than 64 bits
}
_SIMPLIFIERS: dict[type, Callable[[Any], Any]] = {}


class ReleaseChanged(Exception):
    """The other end has other classes, as when the package is upgraded under a running host."""


def pack(value: object) -> bytes:
    repeats: dict[int, ExtType] = {}  # a ranking can be 10 KB, and a batch has few distinct ones

    def simplified(item: Any) -> Any:
        if (kind := type(item)) is CandidateSet:
            if repeat := repeats.get(id(item)):
                return repeat
            repeats[id(item)] = ExtType(_REPEAT, len(repeats).to_bytes(4))
        if kind not in _SIMPLIFIERS:
            _SIMPLIFIERS[kind] = _simplifier(kind)
        return _SIMPLIFIERS[kind](item)

    body: bytes = msgpack.packb(
        value, default=simplified, strict_types=True, unicode_errors="surrogatepass"
    )
    return body


def unpack(body: bytes | bytearray) -> Any:
    rankings: list[CandidateSet] = []

    def extension(code: int, data: bytes) -> Any:
        if code == _REPEAT:
            return rankings[int.from_bytes(data)]
        value = _READERS[code](data)
        if code == _RANKING:
            rankings.append(value)
        return value

    return msgpack.unpackb(
        body,
        ext_hook=extension,
        list_hook=_built,
        strict_map_key=False,
        unicode_errors="surrogatepass",
    )


def packed(value: object) -> Any:
    """Stands for `value` in a later `pack`, which then cannot fail because of it."""
    return ExtType(_PACKED, pack(value))


def name_of(member: Callable[..., Any]) -> str:
    """The name by which `named` finds a class or a function of this package."""
    return f"{member.__module__.removeprefix(_PACKAGE)}:{member.__name__}"


def named(name: str) -> Any:
    module, _, member = name.partition(":")
    return getattr(import_module(_PACKAGE + module), member)


def _field_names(kind: Any) -> tuple[str, ...]:
    if attrs.has(kind):
        return tuple(field.name for field in attrs.fields(kind))
    return tuple(getattr(kind, "_fields", ()))


def _tag_text(kind: type) -> str:
    return f"{name_of(kind)} {crc32(' '.join(_field_names(kind)).encode()):x}"


def _tagged(name: str, parts: Callable[[Any], Iterable[Any]]) -> Callable[[Any], Any]:
    tag = ExtType(_TAG, name.encode())
    return lambda value: [tag, *parts(value)]


def _simplifier(kind: type) -> Callable[[Any], Any]:
    """How to say a value in msgpack's own types. The host's subclasses go as their bases."""
    for code, (shared, size) in _SHARED.items():
        if kind is shared:
            return lru_cache(size)(lambda value: ExtType(code, pack(_as_record(kind)(value))))  # noqa: B023
    for base in kind.__mro__:
        if base.__module__.startswith(f"{_PACKAGE}."):
            return _as_record(base)
        if base in (tuple, frozenset):
            return _tagged(base.__name__, iter)
    if kind in (Decimal, int):
        return _tagged(kind.__name__, lambda number: [str(number)])
    for base, convert in ((str, str.__str__), (int, int), (float, float), (Mapping, dict)):
        if issubclass(kind, base):
            return convert
    raise TypeError(f"a {kind.__name__} cannot be sent to the ledger")


def _as_record(kind: type) -> Callable[[Any], Any]:
    names = _field_names(kind)
    if issubclass(kind, Enum):
        return _tagged(_tag_text(kind), lambda member: [member.value])
    if issubclass(kind, str):
        return str.__str__
    if len(names) < 2:  # `attrgetter` gives a tuple only for several names
        return _tagged(_tag_text(kind), lambda value: [getattr(value, name) for name in names])
    return _tagged(_tag_text(kind), attrgetter(*names))


class _Tag:
    __slots__ = ("build",)

    def __init__(self, build: Callable[[list[Any]], Any]) -> None:
        self.build = build


@cache
def _tag(text: bytes) -> _Tag:
    name = text.decode()
    if name in _BUILT_IN:
        return _Tag(_BUILT_IN[name])
    try:
        kind = named(name.partition(" ")[0])
    except (ImportError, AttributeError):
        raise ReleaseChanged from None
    if _tag_text(kind) != name:
        raise ReleaseChanged
    if attrs.has(kind) and any(field.kw_only for field in attrs.fields(kind)):
        names = _field_names(kind)
        return _Tag(lambda parts: kind(**dict(zip(names, parts, strict=True))))
    return _Tag(lambda parts: kind(*parts))


def _built(items: list[Any]) -> Any:
    return items[0].build(items[1:]) if items and type(items[0]) is _Tag else items


# Many requests share one of these, so each end remembers this many.
_SHARED: dict[int, tuple[type, int]] = {_LIMITS: (Limits, 10_000), _RANKING: (CandidateSet, 256)}
_READERS: dict[int, Callable[[bytes], Any]] = {
    _TAG: _tag,
    _PACKED: unpack,
    **{code: lru_cache(size)(unpack) for code, (_, size) in _SHARED.items()},
}
