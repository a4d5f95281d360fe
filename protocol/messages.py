"""What the actors say to each other.

An attempt travels one way, and only the writer answers the caller:

    Admit -> identity -> classifier -> Classified -> router -> Proposal -> quota
          -> Reservation -> breaker -> writer -> Grant

A stage that finds the request out of date sends it back to the start, to be checked afresh.
"""

from collections.abc import Mapping
from typing import Any, Generic, Protocol, TypeVar

from attrs import evolve, field, frozen

from .config.policy import Policy
from .decision import Decision
from .errors import Refusal
from .host import Complete
from .quota.limits import Account, Balance, Hold, Limits, Rates
from .quota.tally import NoRoom, TooFast
from .records import Charge, Failure, OpenedSession, SessionState
from .values import AUTO, UNKNOWN, Classification, Mode, Prompt

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)


class Reply(Protocol[T_contra]):
    """Where a message's answer goes. Only the first answer counts."""

    @property
    def abandoned(self) -> bool: ...

    def send(self, value: T_contra) -> None: ...

    def fail(self, error: Exception) -> None: ...


class Message:
    __slots__ = ()

    def refuse(self, refusal: Refusal) -> None:
        """Tell whoever waits for this message, if anyone does, that it will not be handled."""


@frozen(weakref_slot=False)
class Question(Message, Generic[T]):
    """A message whose sender waits for a `T`."""

    reply: Reply[T]

    def refuse(self, refusal: Refusal) -> None:
        self.reply.fail(refusal.error())


@frozen
class Retry:
    """What a request carries from a failed attempt to the next."""

    policy: Policy  # the revision that ranks and prices the whole request
    failure: Failure
    excluded: frozenset[str]
    same_route: str | None = None
    same_route_count: int = 0
    delay: float = 0
    give_up: Refusal | None = None


@frozen
class Errand:
    """A call beside the conversation, such as the classifier's: no turn, and never retried."""

    usage_kind: str
    parent_request_id: str | None = None


@frozen(weakref_slot=False)
class Grant:
    """The stored outcome of an `Admit`: an attempt with its hold, or a refusal."""

    decision: Decision
    session: SessionState
    policy: Policy
    outcome: Hold | Refusal


@frozen(weakref_slot=False)
class Admit(Question[Grant]):
    request_id: str
    index: int
    session: SessionState
    previous: Decision | None
    resumed: bool
    turn: int
    step: int
    prompt: Prompt
    context_tokens: int
    model: str | None
    max_output_tokens: int | None
    providers: frozenset[str] | None
    errand: Errand | None
    complete: Complete | None
    began: int  # when the request was accepted
    retry: Retry | None
    classification: Classification | None = None  # from an earlier pass or attempt
    wound_up: bool = False  # its task has had a last answer
    waiting_since: float | None = None  # set once it has queued for quota
    finalize: bool = False
    saturated: frozenset[str] = frozenset()  # routes that were found at their rate limits
    free_only: bool = False
    stopped: Refusal | None = None  # the answer, if those two leave no route

    def mode(self, policy: Policy) -> Mode:
        if (self.model or self.session.selection_mode) != AUTO:
            return "manual"
        default = policy.rules.routing.default
        return "auto" if default == "manual" else default

    def refuse(self, refusal: Refusal) -> None:
        self.reply.fail(refusal.error(self.request_id))


@frozen(weakref_slot=False)
class Stage(Message):
    """An `Admit` on its way, with what the earlier actors added."""

    admit: Admit

    def refuse(self, refusal: Refusal) -> None:
        self.admit.refuse(refusal)


@frozen
class Advice:
    """What the extensions said for one attempt."""

    scores: tuple[tuple[str, float], ...] = ()
    order: tuple[str, ...] | None = None


@frozen(weakref_slot=False)
class Classified(Stage):
    classification: Classification
    refusal: Refusal | None = None  # already refused: the router only writes the record
    advice: Advice | None = None


@frozen(weakref_slot=False)
class Proposal(Stage):
    decision: Decision
    policy: Policy  # the newest revision, which the commit checks
    pricing: Policy
    refusal: Refusal | None
    last_resort: bool  # only open routes were left
    limits: Limits
    rates: Rates  # the user's and the route's

    def again(self, **changes: Any) -> Admit:
        kind = self.decision.classification  # unknown if it was refused before it was classified
        return evolve(self.admit, classification=None if kind == UNKNOWN else kind, **changes)


@frozen(weakref_slot=False)
class Reservation(Stage):
    proposal: Proposal
    hold: Hold


@frozen
class Deferred(Stage):
    """A limit stopped this reservation."""

    reservation: Reservation
    stop: NoRoom | TooFast


@frozen
class Overdue(Stage):
    """The ledger found this step's task exhausted."""

    proposal: Proposal


@frozen
class Balances(Message):
    """Accounts as a commit that ended attempts left them."""

    balances: Mapping[Account, Balance]


@frozen(weakref_slot=False)
class Outcome(Message):
    """How an attempt went. Neither a success nor a failure says nothing about the route."""

    decision: Decision
    succeeded: bool = False
    failure: Failure | None = None


@frozen(weakref_slot=False)
class Settle(Question[None]):
    charge: Charge


@frozen
class OpenSession(Question[OpenedSession]):
    session_id: str
    user: str | None
    headers: Mapping[str, str] | None = field(repr=False)
    peer: str | None
    parent: str | None
    fork: bool


@frozen
class Classify(Question[Classification]):
    prompt: Prompt


@frozen
class Wake(Message):
    """Try the kept rows again."""


ToIdentity = Admit | OpenSession
ToClassifier = Admit | Classify
ToRouter = Classified
ToQuota = Proposal | Deferred | Overdue | Balances
ToBreaker = Reservation | Outcome
