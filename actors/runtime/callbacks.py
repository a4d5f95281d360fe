"""Calling the host's code, which may raise, hang, block or return nonsense."""

from collections.abc import Callable
from inspect import isawaitable, iscoroutinefunction
from typing import Any, TypeVar

import anyio

from ...protocol.errors import Code, GovernorError
from ...protocol.logs import log_fault

T = TypeVar("T")

_THREADS = 32


class Callbacks:
    def __init__(self, timeout_ms: int) -> None:
        self.seconds = timeout_ms / 1000
        self._threads = anyio.CapacityLimiter(_THREADS)  # so that the host's own stay free

    async def run(self, function: Callable[..., Any], *arguments: object) -> Any:
        if iscoroutinefunction(function):
            return await function(*arguments)
        answer = await anyio.to_thread.run_sync(
            function, *arguments, abandon_on_cancel=True, limiter=self._threads
        )
        return await answer if isawaitable(answer) else answer

    async def ask(
        self,
        who: str,
        code: Code,
        check: Callable[[Any], T],
        function: Callable[..., Any],
        *arguments: object,
    ) -> T:
        """`check` raises at nonsense. Any failure is a refusal with none of the host's words."""
        problem = "took longer than runtime.callback_timeout_ms"
        try:
            with anyio.move_on_after(self.seconds):
                return check(await self.run(function, *arguments))
        except Exception as error:
            log_fault(f"{who} failed", error)
            problem = f"failed or gave no valid answer ({type(error).__name__}); see the log"
        raise GovernorError(code, f"{who} {problem}")
