"""The public names. `llm_governor` gives each on first use."""

from ..actors.runtime.events import Subscription
from ..actors.supervisor import Supervisor
from ..admin import Admin, Export, Health, Principal
from ..protocol.config.catalogue import ModelInfo
from ..protocol.decision import Candidate, Decision, Exclusion
from ..protocol.errors import Code, GovernorError, ProviderError
from ..protocol.events import BreakerEvent, DecisionEvent, Event, UsageEvent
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
from ..protocol.quota.accounts import Limit
from ..protocol.quota.prices import TokenWeights
from ..protocol.quota.tally import Alert
from ..protocol.records import Bill
from ..protocol.values import Classification, Prompt, Usage
from ..storage.reports.explain import Step
from ..storage.reports.listings import Page
from ..storage.reports.verify import Verification
from .attempt import Attempt
from .governor import Governor
from .opening import open_admin, open_governor
from .request import Request
from .session import Session
from .task import Task, TaskStatus

__all__ = [
    "Admin",
    "Alert",
    "Attempt",
    "AuxiliaryCall",
    "Bill",
    "BreakerEvent",
    "Candidate",
    "Classification",
    "Code",
    "Decision",
    "DecisionEvent",
    "Event",
    "Exclusion",
    "Export",
    "Extensions",
    "Governor",
    "GovernorError",
    "Harness",
    "Health",
    "Identity",
    "IdentityProvider",
    "Limit",
    "ModelInfo",
    "ModelQualityProvider",
    "Page",
    "Principal",
    "Prompt",
    "ProviderError",
    "Request",
    "RoutingContext",
    "RoutingStrategy",
    "Session",
    "Step",
    "Subscription",
    "Supervisor",
    "Task",
    "TaskClassifier",
    "TaskStatus",
    "TokenWeights",
    "Usage",
    "UsageEvent",
    "Verification",
    "open_admin",
    "open_governor",
]
