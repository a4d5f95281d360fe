"""A reply's own bytes, for what an SDK or a framework does not pass on."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson

_PRUNE_BYTES = 2**18
_BLANK_LINE = re.compile(rb"\r?\n\r?\n")
# An event that tells of usage, an ending, a refusal or an error. Most events only carry text.
_NOTABLE = re.compile(
    rb'"(?:usage|error)"\s*:\s*[{"]|(?:_reason|refusal)"\s*:\s*"[^"]|"(?:error|message_stop)"|\[DONE\]'
    rb'|"response\.(?:completed|incomplete|failed)"'
)
END_MARKER = "[DONE]"


class Transcript:
    """The notable events of a stream of server-sent events."""

    def __init__(self) -> None:
        self._notable: list[bytes] = []
        self._unread = bytearray()
        self._prune_at = _PRUNE_BYTES

    def feed(self, data: bytes) -> None:
        self._unread += data
        if len(self._unread) > self._prune_at:
            *events, rest = _BLANK_LINE.split(self._unread)
            self._notable += filter(_NOTABLE.search, events)
            self._unread, self._prune_at = bytearray(rest), _PRUNE_BYTES + 2 * len(rest)

    def documents(self) -> Iterator[Any]:
        """Each event's JSON, and perhaps `END_MARKER`. It skips what is neither."""
        for event in (*self._notable, *filter(_NOTABLE.search, _BLANK_LINE.split(self._unread))):
            payload = _data_of(event) or bytes(event)  # a server may answer with a bare error
            with suppress(ValueError):
                yield END_MARKER if payload == END_MARKER.encode() else orjson.loads(payload)


def _data_of(event: bytes) -> bytes:
    lines = (line.removeprefix(b"data:") for line in event.splitlines() if line[:5] == b"data:")
    return b"\n".join(lines).strip()
