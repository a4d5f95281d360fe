"""Frames on a byte stream: a big-endian 32-bit length, and then that many bytes.

The sidecar and the ledger worker both speak in these.
"""

from collections.abc import Iterator

_HEADER = 4


class FrameTooLarge(Exception):
    pass


def frame(body: bytes) -> bytes:
    return len(body).to_bytes(_HEADER) + body


class Deframer:
    def __init__(self, max_bytes: int = 2**32) -> None:
        self._buffer = bytearray()
        self._max_bytes = max_bytes

    def feed(self, data: bytes) -> Iterator[bytearray]:
        """The bodies of the frames that `data` completes."""
        buffer = self._buffer
        buffer += data
        while len(buffer) >= _HEADER:
            size = int.from_bytes(buffer[:_HEADER])
            if size > self._max_bytes:
                raise FrameTooLarge
            if len(buffer) < _HEADER + size:
                return
            body = buffer[_HEADER : _HEADER + size]
            del buffer[: _HEADER + size]
            yield body
