"""Time: the wall clock for records, and a steady one for waits."""

import time
from collections.abc import Callable
from datetime import datetime

import anyio

_JUMP_SECONDS = 0.05


class Clock:
    def __init__(self, source: Callable[[], datetime] | None) -> None:
        self._wall = time.time if source is None else lambda: _timestamp(source())
        self._skipped = 0.0
        self._lead = self._wall() - anyio.current_time()

    def now(self) -> int:
        """Epoch milliseconds."""
        return int(self._wall() * 1000)

    def steady(self) -> float:
        """Seconds that never run backwards.

        They follow the event loop's clock, plus each forward jump of the wall clock. So a wait
        is over after the machine has slept through it, and setting the clock back extends none.
        """
        ticks = anyio.current_time()
        lead = self._wall() - ticks
        if lead - self._lead > _JUMP_SECONDS:
            self._skipped += lead - self._lead
        self._lead = lead
        return ticks + self._skipped


def _timestamp(moment: datetime) -> float:
    if moment.tzinfo is None:
        raise ValueError("clock must return an aware datetime, such as datetime.now(UTC)")
    return moment.timestamp()
