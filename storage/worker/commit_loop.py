"""The thread that commits. It reads batches from a socket of its own, and answers them in order.

Passing each batch through the event loop would wake two more threads, which doubles the time
that a lone caller waits.
"""

import socket
from collections.abc import Callable
from contextlib import suppress

from ...protocol.errors import Refusal
from ...protocol.framing import Deframer
from ...protocol.logs import log_fault
from .. import frames
from ..backends.sql import Db
from ..frames import Batch, Receipt
from .committer import Committer

_READ_BYTES = 2**18


class CommitLoop:
    def __init__(
        self, host: socket.socket, committer: Committer, refusal_for: Callable[[Exception], Refusal]
    ) -> None:
        self._host, self._committer, self._refusal_for = host, committer, refusal_for
        self._host_is_gone = False

    def end(self) -> None:
        """From any thread. The batches that have arrived are still committed."""
        self._host_is_gone = True
        with suppress(OSError):
            self._host.shutdown(socket.SHUT_RD)

    def run(self, db: Db) -> None:
        """Until the host has gone. Then it settles what the host left in flight."""
        deframer = Deframer()
        self._host.settimeout(self._committer.tick_seconds)
        while data := self._receive(db):
            for body in deframer.feed(data):
                self._answer(db, body)
                self._committer.upkeep(db)
        self._committer.leave(db)

    def _receive(self, db: Db) -> bytes:
        while True:
            try:
                return self._host.recv(_READ_BYTES)
            except TimeoutError:
                self._tick(db)
            except OSError:
                return b""

    def _answer(self, db: Db, body: bytearray) -> None:
        number, batch = frames.number_of(body), Batch()
        answer: Receipt | Refusal
        try:
            batch = frames.message_of(body)
            if self._host_is_gone:
                batch.admissions.clear()  # nobody is left to make these calls
            answer = self._committer.commit(db, batch)
        except Exception as error:
            answer = self._refusal_for(error)
        if not self._send(db, frames.encode(number, answer)):
            self._committer.withdraw(batch)

    def _send(self, db: Db, frame: bytes) -> bool:
        unsent = memoryview(frame)
        while unsent:
            try:
                unsent = unsent[self._host.send(unsent) :]
            except TimeoutError:
                if self._host_is_gone:
                    return False
                self._tick(db)  # the host is busy, and its lease must not run out
            except OSError:
                return False
        return True

    def _tick(self, db: Db) -> None:
        try:
            self._committer.tick(db)
        except Exception as error:
            log_fault("the ledger's upkeep failed", error)
