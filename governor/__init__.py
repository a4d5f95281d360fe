"""Govern an agent's model calls: who calls, which model, at what cost, with an exact record."""

from .attempt import Attempt
from .governor import Governor, open_governor
from .protocol.catalogue import ModelInfo
from .protocol.decision import Candidate, Decision
from .protocol.errors import Code, GovernorError, ProviderError
from .protocol.host import (
    AuxiliaryCall,
    Extensions,
    Harness,
    Identity,
    IdentityProvider,
    ModelQualityProvider,
    RoutingContext,
    RoutingStrategy,
    TaskClassifier,
)
from .protocol.values import Classification, Prompt, Usage
from .session import Session
from .task import Task

__all__ = [
    "Attempt",
    "AuxiliaryCall",
    "Candidate",
    "Classification",
    "Code",
    "Decision",
    "Extensions",
    "Governor",
    "GovernorError",
    "Harness",
    "Identity",
    "IdentityProvider",
    "ModelInfo",
    "ModelQualityProvider",
    "Prompt",
    "ProviderError",
    "RoutingContext",
    "RoutingStrategy",
    "Session",
    "Task",
    "TaskClassifier",
    "Usage",
    "open_governor",
]
