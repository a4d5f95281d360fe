"""Strict reading of settings: every problem is collected, with its path and a suggestion."""

import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal, InvalidOperation
from difflib import get_close_matches
from typing import Any, TypeVar

import attrs

from ..errors import Code, GovernorError
from ..values import ID_RULE, is_id, plain_number

T = TypeVar("T")
S = TypeVar("S", bound=str)

_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# Past this, a search for close matches would cost more than the rest of the check.
_MAX_SUGGESTION_POOL = 2000


class Unquoted(str):
    """A YAML scalar that looks like a number or a switch. The key that it is under decides."""


class Invalid(Exception):
    """One value is wrong. The message never repeats it, since it may be a secret."""


@attrs.frozen
class Place:
    """Where a value stands in the document, and the problems found so far."""

    path: str = ""
    problems: list[str] = attrs.Factory(list)

    def at(self, key: object) -> "Place":
        name = key if is_id(key) else repr(key)[:80]
        return Place(f"{self.path}.{name}" if self.path else name, self.problems)

    def note(self, problem: object) -> None:
        self.problems.append(f"{self.path or 'the top level'}: {problem}")

    def read(self, reader: "Reader[T]", value: object) -> T | None:
        try:
            return reader(value, self)
        except Invalid as problem:
            self.note(problem)
            return None

    def check(self, source: str) -> None:
        if self.problems:
            count = f"{len(self.problems)} problem{'s' * (len(self.problems) > 1)}"
            lines = "".join(f"\n  - {problem}" for problem in self.problems)
            raise GovernorError(Code.CONFIG_INVALID, f"{source} has {count}:{lines}")


Reader = Callable[[object, Place], T]


def setting(reader: Reader[Any], default: Any = None, *, secret: bool = False) -> Any:
    return attrs.field(default=default, repr=not secret, metadata={"reader": reader})


def subsection(cls: type) -> Any:
    return setting(section(cls), attrs.Factory(cls))


def suggest(word: str, known: Iterable[str]) -> str:
    pool = list(known)
    close = get_close_matches(word, pool, n=1) if len(pool) <= _MAX_SUGGESTION_POOL else []
    return f"; did you mean {close[0]!r}?" if close else ""


def items(value: object) -> Iterable[tuple[object, object]]:
    if not isinstance(value, Mapping):
        raise Invalid("must be a mapping of keys to values")
    return value.items()


def read_keys(readers: Mapping[str, Reader[Any]], value: object, place: Place) -> dict[str, Any]:
    """The keys that `value` gives, in any letter case. An empty or wrong one maps to None."""
    found: dict[str, Any] = {}
    for key, item in items(value):
        name, here = str(key).lower(), place.at(key)
        if name in found:
            here.note("is given twice")
        elif name in readers:
            found[name] = None if item is None else here.read(readers[name], item)
        else:
            here.note("unknown key" + (suggest(name, readers) or f"; use {', '.join(readers)}"))
    return found


def readers_of(cls: type) -> dict[str, Reader[Any]]:
    return {field.name: field.metadata["reader"] for field in attrs.fields(cls)}


def section(cls: type[T]) -> Reader[T]:
    readers = readers_of(cls)

    def read(value: object, place: Place) -> T:
        found = read_keys(readers, value, place)
        return cls(**{name: item for name, item in found.items() if item is not None})

    return read


def table(key_reader: Reader[str], reader: Reader[T]) -> Reader[dict[str, T]]:
    """Sections under names that the user chooses."""

    def read(value: object, place: Place) -> dict[str, T]:
        found: dict[str, T] = {}
        for key, item in items(value):
            here = place.at(key)
            name = here.read(key_reader, key)
            entry = here.read(reader, {} if item is None else item)
            if name in found:
                here.note("is given twice")
            elif name is not None and entry is not None:
                found[name] = entry
        return found

    return read


def list_of(reader: Reader[T]) -> Reader[tuple[T, ...]]:
    def read(value: object, place: Place) -> tuple[T, ...]:
        if not isinstance(value, list | tuple):
            raise Invalid("must be a list, such as [a, b]")
        found = (place.at(str(index)).read(reader, item) for index, item in enumerate(value))
        return tuple(dict.fromkeys(item for item in found if item is not None))

    return read


def text(value: object, _: Place) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise Invalid("must be text")
    return str(value)


def identifier(value: object, _: Place) -> str:
    name = str(value) if isinstance(value, str) or type(value) is int else None
    if not is_id(name):
        raise Invalid(f"must be {ID_RULE}")
    return name


def switch(value: object, _: Place) -> bool:
    found = _SWITCHES.get(value.lower()) if isinstance(value, Unquoted) else value
    if not isinstance(found, bool):
        raise Invalid("must be true or false")
    return found


def choice(*options: S) -> Reader[S]:
    by_lower_case = {option.lower(): option for option in options}

    def read(value: object, _: Place) -> S:
        word = value.lower() if isinstance(value, str) else ""
        if word not in by_lower_case:
            raise Invalid(f"must be one of {', '.join(options)}{suggest(word, options)}")
        return by_lower_case[word]

    return read


def decimal(least: int, most: int, places: int) -> Reader[Decimal]:
    kind = f"a number with at most {places} decimal places" if places else "a whole number"
    problem = f"must be {kind}, from {least} to {most}"

    def read(value: object, _: Place) -> Decimal:
        # A float's shortest spelling is what its author typed, so 0.07 converts exactly.
        spelling = str(value) if isinstance(value, Unquoted | int | float | Decimal) else ""
        if not re.fullmatch(r"[-+]?[\d_.]{1,40}([eE][-+]?\d{1,2})?", spelling):
            raise Invalid(problem)
        try:
            number = Decimal(spelling)
        except InvalidOperation:
            raise Invalid(problem) from None
        if not least <= number <= most or 10**places % number.as_integer_ratio()[1]:
            raise Invalid(problem)
        return number

    return read


def whole(least: int, most: int) -> Reader[int]:
    read = decimal(least, most, 0)
    return lambda value, place: int(read(value, place))


def number(least: int, most: int) -> Reader[float]:
    read = decimal(least, most, 4)
    return lambda value, place: plain_number(float(read(value, place)))
