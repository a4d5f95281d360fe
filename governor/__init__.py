"""Govern an agent's model calls: who calls, which model, at what cost, with an exact record."""

from .attempt import Attempt
from .governor import Governor, open_governor
from .protocol.decision import Decision
from .protocol.errors import Code, GovernorError, ProviderError
from .protocol.values import Classification, Prompt, Usage
from .session import Session

__all__ = [
    "Attempt",
    "Classification",
    "Code",
    "Decision",
    "Governor",
    "GovernorError",
    "Prompt",
    "ProviderError",
    "Session",
    "Usage",
    "open_governor",
]
