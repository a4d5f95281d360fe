"""Logging an unexpected exception without its message, which may quote a prompt or a key."""

import logging
import traceback
from contextvars import ContextVar

log = logging.getLogger("llm_governor")
serving: ContextVar[str | None] = ContextVar("serving", default=None)
"""The request that this task works on."""


def log_fault(what: str, error: BaseException, request_id: str | None = None) -> None:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    frames = traceback.extract_tb(error.__traceback__)
    log.error(
        "%s: %s at %s",
        what,
        type(error).__name__,
        " > ".join(f"{frame.filename}:{frame.lineno}" for frame in frames[-4:]),
        extra={"request_id": request_id or serving.get()},
    )
