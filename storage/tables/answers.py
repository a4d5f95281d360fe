"""`batch_answers`: what a commit answered, so that a batch that is sent again is not repeated.

Decisions and charges need none of this, since their keys tell whether they are stored.
"""

from typing import Any

from attrs import frozen

from ...protocol.quota.tally import Alert
from .. import serial
from ..backends.sql import Db

_KEPT_MS = 86_400_000  # then its governor is taken to have gone


@frozen
class Answers:
    by_position: dict[int, Any]  # of the commands that must not run twice
    alerts: list[Alert]


def store(
    db: Db, answers: Answers, *, owner: str, batch: int, oldest_needed: int, now: int
) -> None:
    db.run(
        "DELETE FROM batch_answers"
        " WHERE (owner = ? AND (batch < ? OR batch = ?)) OR created_at < ?",
        *(owner, oldest_needed, batch, now - _KEPT_MS),
    )
    db.run("INSERT INTO batch_answers VALUES (?, ?, ?, ?)", owner, batch, now, serial.pack(answers))


def recall(db: Db, owner: str, batch: int) -> Answers:
    body = db.value("SELECT answers FROM batch_answers WHERE owner = ? AND batch = ?", owner, batch)
    return Answers({}, []) if body is None else serial.unpack(body)
