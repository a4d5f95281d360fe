"""What the actors say to each other.

An attempt travels one way, and only the writer answers the caller:

    Admit -> identity -> classifier -> router -> Proposed -> quota
          -> Reservation -> breaker -> writer -> Grant

A stage that finds the request out of date sends it back to the start, to be checked afresh.
"""

from collections.abc import Mapping
from typing import Any, Generic, Protocol, TypeVar

from attrs import field, frozen

from .commands import Command
from .config.policy import Policy
from .decision import Decision
from .errors import Refusal
from .host import AuxiliaryCall
from .quota.accounts import Account, Balance
from .quota.holds import Hold
from .quota.tally import Stop
from .records import Charge, Failure
from .request import AttemptRequest, Findings, Proposal
from .sessions import OpenedSession, SessionState
from .values import Classification, Prompt

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)


class Sender(Protocol[T_contra]):
    """The sending end of a mailbox, which is all that one actor knows of another."""

    def send(self, message: T_contra, /) -> None: ...


class Reply(Sender[T_contra], Protocol):
    """Where a message's answer goes. Only the first answer counts."""

    @property
    def abandoned(self) -> bool: ...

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


@frozen(weakref_slot=False)
class Grant:
    """The answer to an `Admit`: its stored decision, which is an attempt or a refusal."""

    decision: Decision
    session: SessionState
    policy: Policy
    refusal: Refusal | None


@frozen(weakref_slot=False)
class Admit(Question[Grant]):
    """Asks for one attempt."""

    request: AttemptRequest
    findings: Findings

    def knowing(self, findings: Findings) -> "Admit":
        return Admit(self.reply, self.request, findings)

    def refused(self, refusal: Refusal) -> "Admit":
        """For the router, which writes the refusal's record."""
        return self.knowing(self.findings._replace(refusal=refusal))

    def refuse(self, refusal: Refusal) -> None:
        self.reply.fail(refusal.error(self.request.id))


@frozen(weakref_slot=False)
class Proposed(Message):
    """An `Admit` with the router's decision."""

    admit: Admit
    proposal: Proposal

    def again(self, findings: Findings | None = None) -> Admit:
        """For the start of the line."""
        return self.admit.knowing((findings or self.admit.findings).for_next_pass())

    def refuse(self, refusal: Refusal) -> None:
        self.admit.refuse(refusal)


@frozen(weakref_slot=False)
class Reservation(Proposed):
    """A proposed attempt with the hold that it asks for."""

    hold: Hold


@frozen
class Stopped(Reservation):
    """A reservation that the ledger sent back, with the limit that stopped it."""

    stop: Stop


@frozen
class Balances(Message):
    """Accounts as a commit that ended attempts left them."""

    balances: Mapping[Account, Balance]


@frozen(weakref_slot=False)
class Outcome(Message):
    """How an attempt went. With neither success nor failure, it says nothing about the route."""

    decision: Decision
    succeeded: bool = False
    failure: Failure | None = None


@frozen(weakref_slot=False)
class Settle(Question[None]):
    """Store an ended attempt's charge."""

    charge: Charge
    decision: Decision


@frozen(weakref_slot=False)
class Commit(Question[Any]):
    """Run a command in the next commit."""

    command: Command[Any]


@frozen(kw_only=True)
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


@frozen(kw_only=True)
class ClassifierCall(Question[str | None]):
    """Asks the attempt loop for the LLM classifier's call. The answer is None after `deadline`."""

    parent: Admit
    route: str
    call: AuxiliaryCall
    deadline: float  # on the event loop's clock


@frozen
class Close(Question[None]):
    """Passes from each actor to the next, and the writer answers it.

    An actor that has passed it on refuses every later request. So once it is answered, no more
    attempts will be granted.
    """
