"""The Responses API's compaction. It answers as that API does, and takes no output limit."""

from .reader import Body
from .responses import conversation, reader

__all__ = ["LIMIT_KEYS", "conversation", "extras", "reader"]

LIMIT_KEYS: tuple[str, ...] = ()


def extras(body: Body, finalize: bool) -> Body:
    """It has no tools to switch off."""
    return {}
