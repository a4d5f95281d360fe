"""Giving up on a provider that is silent for longer than the attempt's time limits."""

import asyncio
import math
import socket
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

import anyio

from ..core.attempt import Attempt
from ..protocol.errors import ProviderError

T = TypeVar("T")


def timed_out() -> ProviderError:
    return ProviderError(code="timeout")


class Patience:
    """Only the time spent waiting for the provider counts, not the time that the caller takes."""

    def __init__(self, attempt: Attempt, *, is_patient: bool) -> None:
        """`is_patient`: the caller chose how long to wait, so no default limit applies."""
        limits = attempt.policy_time_limits if is_patient else attempt.time_limits
        self._until_output, self._idle = limits

    @property
    def is_endless(self) -> bool:
        return self._until_output is None and self._idle is None

    def seconds(self, *, has_output: bool) -> float | None:
        """How long the next wait may be."""
        return self._idle if has_output else self._until_output

    def spend(self, seconds: float) -> None:
        if self._until_output is not None:
            self._until_output -= seconds

    def wait(self, call: Callable[[], Awaitable[T]], *, has_output: bool = False) -> Awaitable[T]:
        """Await `call`, which raises `timed_out()` if it takes too long."""
        seconds = self.seconds(has_output=has_output)
        return call() if seconds is None else self._wait(call, seconds)

    async def _wait(self, call: Callable[[], Awaitable[T]], seconds: float) -> T:
        began = anyio.current_time()
        with anyio.CancelScope(deadline=began + seconds):
            result = await call()
            self.spend(anyio.current_time() - began)
            return result
        raise timed_out()

    async def wait_on_asyncio(self, call: Awaitable[T], *, has_output: bool = False) -> T:
        """For a call that leaves cancel scopes of its own open, which ours could not contain."""
        if (seconds := self.seconds(has_output=has_output)) is None:
            return await call
        began = anyio.current_time()
        try:
            async with asyncio.timeout(seconds) as limit:
                return await call
        except TimeoutError:
            if limit.expired():
                raise timed_out() from None
            raise
        finally:
            self.spend(anyio.current_time() - began)


class Alarm:
    """The same for a blocking stream, whose read only ends if its socket is shut down."""

    def __init__(self, patience: Patience, response: Any) -> None:
        self._patience = patience
        self._connection = response.extensions.get("network_stream")
        self._deadline, self._has_rung = math.inf, False
        self._changed = threading.Event()
        self._wakes_at = math.inf
        self._is_over = False
        threading.Thread(target=self._watch, name="llm-governor-alarm", daemon=True).start()

    def guarding(self, read: Callable[[], T], has_output: Callable[[], bool]) -> Callable[[], T]:
        """`read`, raising `timed_out()` if it takes too long."""

        def guarded() -> T:
            seconds = self._patience.seconds(has_output=has_output())
            return read() if seconds is None else self._wait(read, seconds)

        return guarded

    def _wait(self, call: Callable[[], T], seconds: float) -> T:
        began = time.monotonic()
        self._deadline = began + seconds
        if self._deadline < self._wakes_at:
            self._changed.set()
        try:
            return call()
        finally:
            self._deadline = math.inf
            self._patience.spend(time.monotonic() - began)
            if self._has_rung:
                raise timed_out() from None

    def _watch(self) -> None:
        while not self._is_over:
            self._wakes_at = math.inf  # so that a wait that begins now wakes this thread
            deadline = self._wakes_at = self._deadline
            if (left := deadline - time.monotonic()) <= 0:
                return self._ring()
            self._changed.wait(None if left == math.inf else left)
            self._changed.clear()
        return None

    def _ring(self) -> None:
        self._has_rung = True
        with suppress(OSError, AttributeError):  # a custom transport may have no socket
            # The plain socket's method, since TLS's would disturb the thread that is reading.
            socket.socket.shutdown(self._connection.get_extra_info("socket"), socket.SHUT_RDWR)

    def stop(self) -> None:
        self._is_over = True
        self._changed.set()
