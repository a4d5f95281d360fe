"""Reading a message or a reply, which may be a mapping or an SDK's object."""

from collections.abc import Mapping
from typing import Any


def field(item: object, name: str) -> Any:
    """A field of a message or a reply, which may be a mapping or an object. None if absent."""
    if type(item) is dict:
        return item.get(name)
    if item is None:
        return None
    extra: Any = getattr(item, "model_extra", False)
    if extra is not False:
        # Asking a pydantic model for what it lacks costs an exception.
        return item.__dict__.get(name, extra.get(name) if extra else None)
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)


def fields_of(item: Any) -> Mapping[str, Any]:
    """All of its fields, those that its SDK does not know included."""
    if isinstance(item, dict):
        return item
    known: dict[str, Any] = getattr(item, "__dict__", {})
    return {**known, **extra} if (extra := getattr(item, "model_extra", None)) else known


def plain(item: Any) -> Any:
    """As JSON-like data."""
    return item.model_dump(warnings=False) if hasattr(item, "model_dump") else item
