"""The public names."""

from ..admin import Principal
from ..protocol.config.catalogue import ModelInfo
from ..protocol.decision import Candidate, Decision
from ..protocol.errors import Code, GovernorError, ProviderError
from ..protocol.events import BreakerEvent, DecisionEvent, UsageEvent
from ..protocol.host import (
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
from ..protocol.quota.tally import Alert
from ..protocol.values import Classification, Prompt, Usage
from .attempt import Attempt
from .governor import Governor, open_admin, open_governor
from .session import Session
from .task import Task

__all__ = [
    "Alert",
    "Attempt",
    "AuxiliaryCall",
    "BreakerEvent",
    "Candidate",
    "Classification",
    "Code",
    "Decision",
    "DecisionEvent",
    "Extensions",
    "Governor",
    "GovernorError",
    "Harness",
    "Identity",
    "IdentityProvider",
    "ModelInfo",
    "ModelQualityProvider",
    "Principal",
    "Prompt",
    "ProviderError",
    "RoutingContext",
    "RoutingStrategy",
    "Session",
    "Task",
    "TaskClassifier",
    "Usage",
    "UsageEvent",
    "open_admin",
    "open_governor",
]
