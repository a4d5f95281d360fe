"""A request on its way to a decision: what its caller asked, and what has been learnt since."""

from typing import NamedTuple

from attrs import frozen

from .config.policy import Policy
from .decision import Decision
from .errors import Refusal
from .host import Complete
from .quota.limits import Limits
from .records import Failure
from .sessions import SessionState
from .values import AUTO, Classification, Mode, Prompt


@frozen(kw_only=True)
class Retry:
    """What a request carries from a failed attempt to the next."""

    policy: Policy  # the revision that ranks and prices the whole request
    failure: Failure
    excluded: frozenset[str] = frozenset()
    same_route: str | None = None
    same_route_count: int = 0
    insists: bool = False  # on `same_route`, even if it rests, as the bare client would
    delay: float = 0
    give_up: Refusal | None = None
    spare: "Spare | None" = None
    adapted: int = 0  # attempts that were only rejected for a parameter, and so do not count
    window_above: int | None = None  # after an overflow, the context window that was too small


@frozen(kw_only=True)
class Spare:
    """The last route whose trouble may pass, to try again once no other route may be."""

    route: str
    failure: Failure
    retries: int  # that its client would have made by itself
    tries: int = 0  # of those, so far


@frozen
class SideCall:
    """A call beside the conversation, such as the classifier's: no turn, and never retried."""

    usage_kind: str
    parent_request_id: str | None = None


@frozen(kw_only=True, weakref_slot=False)
class AttemptRequest:
    """What the caller asks for, for one attempt. No actor changes it."""

    id: str  # the request's, which all of its attempts share
    prompt: Prompt
    context_tokens: int
    index: int = 0
    model: str | None = None
    max_output_tokens: int | None = None
    providers: frozenset[str] | None = None
    side_call: SideCall | None = None
    complete: Complete | None = None
    began: int = 0  # when the request was accepted
    retry: Retry | None = None
    turn: int = 1
    step: int = 1
    previous: Decision | None = None  # the last of its turn, or else of its session
    resumed: bool = False  # that decision was read back from the ledger
    had_last_answer: bool = False  # its task is exhausted, and this turn has been wound up

    def mode(self, session: SessionState, policy: Policy) -> Mode:
        if (self.model or session.selection_mode) != AUTO:
            return "manual"
        default = policy.rules.routing.default
        return "auto" if default == "manual" else default


@frozen
class Advice:
    """What the extensions said for one attempt."""

    scores: tuple[tuple[str, float], ...] = ()  # the items of a mapping, so that it can be hashed
    order: tuple[str, ...] | None = None


class Findings(NamedTuple):
    """What the actors have learnt about an attempt. It may pass through them several times."""

    session: SessionState
    classification: Classification | None = None
    refusal: Refusal | None = None  # once this is set, the router only writes the record
    advice: Advice | None = None
    session_lost: bool = False  # the ledger went back to before the session was opened
    waiting_since: float | None = None  # set once it has queued for a budget
    lowered_output: int | None = None  # the output limit that fits under a hard cap
    finalize: bool = False  # its task is exhausted
    saturated: frozenset[str] = frozenset()  # routes that were found at their rate limits
    free_only: bool = False  # a budget is spent, so only routes that cost nothing are left
    stopped: Refusal | None = None  # the answer, if the two above leave no route

    def for_next_pass(self) -> "Findings":
        """Without what must be found afresh each time."""
        return self._replace(refusal=None, advice=None)


@frozen(kw_only=True, weakref_slot=False)
class Proposal:
    """The router's decision, before the ledger has accepted it."""

    request: AttemptRequest
    findings: Findings
    decision: Decision
    refusal: Refusal | None
    limits: Limits
    policy: Policy  # the newest revision, which the commit checks
    pricing: Policy  # the revision that the request began under
    last_resort: bool  # every route that was left is resting
