"""What the host plugs in: the harness's callbacks, and the four extension points.

Each may be `async`. One that is not runs in a worker thread.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Protocol, TypeAlias, TypeVar

from attrs import field, frozen

from .config.catalogue import ModelInfo
from .decision import Candidate, Decision
from .values import ID_RULE, Classification, Prompt, TaskType, is_blank, is_id

MAX_GROUPS = 1000

T = TypeVar("T")
Answer: TypeAlias = T | Awaitable[T]


class NoUser(ValueError):
    """An identity was given an empty id."""


@frozen
class Identity:
    """Only `user_id` is a key. The display attributes never reach a usage row."""

    user_id: str
    display_name: str | None = field(default=None, kw_only=True, repr=False)
    email: str | None = field(default=None, kw_only=True, repr=False)
    expires_at: datetime | None = field(default=None, kw_only=True)
    groups: Sequence[str] | None = field(default=None, kw_only=True)
    """None leaves a session's groups as they are."""

    def __attrs_post_init__(self) -> None:
        groups = self.groups or ()
        if isinstance(groups, str) or len(groups) > MAX_GROUPS or not all(map(is_id, groups)):
            raise ValueError(f"groups is a list of at most {MAX_GROUPS} names, each {ID_RULE}")
        if not is_id(self.user_id):
            raise (NoUser if is_blank(self.user_id) else ValueError)(f"a user id is {ID_RULE}")
        if self.expires_at is not None and self.expires_at.utcoffset() is None:
            raise ValueError("expires_at must be an aware datetime")


class IdentityProvider(Protocol):
    """Checks a caller's credentials."""

    def identify(self, headers: Mapping[str, str], peer: str | None) -> Answer[Identity | None]:
        """Who is calling, or None without credentials. Header names are in lower case."""


class TaskClassifier(Protocol):
    """Says what kind of work a prompt asks for."""

    def classify(self, prompt: Prompt) -> Answer[Classification | None]:
        """None, or a low confidence, leaves the prompt to the built-in stages."""


@frozen
class RoutingContext:
    """What a `RoutingStrategy` is told about the request."""

    user_id: str
    session_id: str
    classification: Classification


class RoutingStrategy(Protocol):
    """Ranks the routes that passed the filter."""

    def rank(
        self, candidates: Sequence[Candidate], context: RoutingContext
    ) -> Answer[Sequence[Candidate]]:
        """Some or all of the candidates, best first."""


class ModelQualityProvider(Protocol):
    """Gives the models' quality scores."""

    def quality(self, task_type: TaskType) -> Answer[Mapping[str, float]]:
        """Scores from 0 to 100 by route, in place of the configured ones."""


@frozen(kw_only=True)
class Extensions:
    """The host's own parts, each in place of a built-in one."""

    identity: IdentityProvider | None = None
    classifier: TaskClassifier | None = None
    strategy: RoutingStrategy | None = None
    quality: ModelQualityProvider | None = None


@frozen
class AuxiliaryCall:
    """A model call of the governor's own."""

    system: str
    text: str = field(repr=False)
    temperature: float = 0


Complete = Callable[[Any, AuxiliaryCall], Answer[str]]
"""Makes the call on the given `Attempt`'s route, reports its usage, and returns the text."""


@frozen(kw_only=True)
class Harness:
    """What the agent harness around the governor can do for it. Each part is optional."""

    catalogue: Callable[[], Answer[Mapping[str, Iterable[str | ModelInfo]]]] | None = None
    """The live providers, each with its models."""
    complete: Complete | None = None
    append_decision: Callable[[Decision], Answer[bool]] | None = None
    """Adds the decision to the conversation's log, and returns True once that is durable."""
    has_decision: Callable[[Decision], Answer[bool]] | None = None
    """Without this, a decision that a crash left pending may be appended a second time."""
    recovery_owners: Sequence[str] = ()
    """The parts of the harness that retry calls themselves. There must be none."""
