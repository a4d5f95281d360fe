"""The immutable record of why an attempt got its route, or why a request was refused."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, Literal

from attrs import field, fields, frozen

from . import canonical, codec
from .quota.accounts import Limit
from .quota.prices import EQUAL_WEIGHTS, TokenWeights, price, weigh
from .values import Classification, Complexity, Mode, TaskType

# With ids of at most 256 bytes, these also keep a decision under 64 KiB.
MAX_CANDIDATES = 64
MAX_EXCLUSIONS = 128

Reason = Literal[
    "not_active_provider",
    "disabled",
    "access_denied",
    "capability_not_supported",
    "context_too_small",
    "excluded_in_request",
    "circuit_open",
    "rate_limited",
    "quota_exceeded",
    "quality_missing",
    "below_minimum_quality",
    "declined_by_strategy",
]


@frozen
class Candidate:
    """A route that passed the filter, with its score for the task and its price."""

    route: str
    quality: float | None
    multiplier_ppm: int
    weights: TokenWeights = EQUAL_WEIGHTS


@frozen
class Exclusion:
    """A route that was left out, and the first reason why."""

    route: str
    reason: Reason


@frozen(kw_only=True)
class Ranking:
    """Who was in the running, best first, and who was not. A cut list keeps count and digest."""

    candidates: tuple[Candidate, ...]
    exclusions: tuple[Exclusion, ...]
    candidate_count: int
    exclusion_count: int
    candidates_digest: str | None
    exclusions_digest: str | None


@frozen
class CandidateSet:
    """A ranking with its digest. It is stored once, however many decisions refer to it."""

    ranking: Ranking = field(eq=False)
    digest: str

    @classmethod
    def of(cls, candidates: Sequence[Candidate], exclusions: Sequence[Exclusion]) -> "CandidateSet":
        def digest_if_cut(whole: Sequence[object], most: int) -> str | None:
            return codec.digest(codec.plain(list(whole))) if len(whole) > most else None

        ranking = Ranking(
            candidates=tuple(candidates[:MAX_CANDIDATES]),
            exclusions=tuple(exclusions[:MAX_EXCLUSIONS]),
            candidate_count=len(candidates),
            exclusion_count=len(exclusions),
            candidates_digest=digest_if_cut(candidates, MAX_CANDIDATES),
            exclusions_digest=digest_if_cut(exclusions, MAX_EXCLUSIONS),
        )
        return cls(ranking, codec.digest(codec.plain(ranking)))


@frozen(kw_only=True, weakref_slot=False)
class Decision:
    """Why an attempt got its route, or why a request was refused. It never holds prompt text."""

    request_id: str
    fallback_index: int
    usage_kind: str
    parent_request_id: str | None
    session_id: str
    user_id: str
    turn: int
    step: int
    created_at: int  # epoch milliseconds
    day: str  # in the policy's zone
    config_revision: int
    selection_mode: Literal["auto", "manual"]
    routing_mode: Mode
    strategy: str
    task_type: TaskType
    complexity: Complexity
    difficulty: float
    confidence: float
    classifier_source: str
    classifier_reason: str | None
    context_tokens: int
    images: bool
    tools: bool
    minimum_quality: float | None
    route_id: str | None
    error_code: str | None
    multiplier_ppm: int
    weights: TokenWeights
    tokens_per_credit: int
    quality: float | None
    baseline_ppm: int  # of the route that Quality First would have chosen
    baseline_weights: TokenWeights
    baseline_quality: float | None
    max_output_tokens: int | None
    limits: tuple[Limit, ...]  # what it counts toward besides its user's month
    stopped_by: str  # the limit that refused it or changed its route
    task_scope: str | None
    finalize: bool  # its task is exhausted
    causes: tuple[str, ...]
    changed_fields: tuple[str, ...]
    candidate_set: CandidateSet

    @property
    def id(self) -> str:
        """`request_id:fallback_index`."""
        return f"{self.request_id}:{self.fallback_index}"

    @property
    def trigger(self) -> str:
        """The first of `causes`."""
        return self.causes[0]

    @property
    def classification(self) -> Classification:
        """What the classifier made of the prompt."""
        return Classification(
            task_type=self.task_type,
            complexity=self.complexity,
            difficulty=self.difficulty,
            confidence=self.confidence,
            source=self.classifier_source,
            reason=self.classifier_reason,
        )

    @property
    def candidates(self) -> tuple[Candidate, ...]:
        """The routes that were in the running, best first."""
        return self.candidate_set.ranking.candidates

    @property
    def exclusions(self) -> tuple[Exclusion, ...]:
        """The routes that were not, each with its reason."""
        return self.candidate_set.ranking.exclusions

    @property
    def decision_hash(self) -> str:
        """The SHA-256 of the canonical form."""
        return canonical.hash_row(dict(zip(FIELDS, self.canonical_values(), strict=True)))

    def cost(self, counts: Sequence[int]) -> int:
        """The nanos for `Usage.counts`, at this decision's rates."""
        return price(weigh(counts, self.weights), self.multiplier_ppm, self.tokens_per_credit)

    def baseline_cost(self, counts: Sequence[int]) -> int:
        """The same, on the route that Quality First would have chosen."""
        weighted = weigh(counts, self.baseline_weights)
        return price(weighted, self.baseline_ppm, self.tokens_per_credit)

    def canonical_values(self) -> list[Any]:
        """Each of `FIELDS`, as the canonical form spells it."""
        values = list(_values(self))
        for position, spell in _SPELLINGS:
            values[position] = spell(values[position])
        return values

    def document(self) -> dict[str, Any]:
        """As JSON-like data, for people and other programs to read."""
        row = dict(zip(FIELDS, self.canonical_values(), strict=True))
        del row["candidate_set"]
        return {
            "id": self.id,
            **row,
            "causes": self.causes,
            "changed_fields": self.changed_fields,
            **codec.plain(self.candidate_set.ranking),
            "trigger": self.trigger,
            "decision_hash": self.decision_hash,
        }


FIELDS: tuple[str, ...] = tuple(each.name for each in fields(Decision))
_values = attrgetter(*FIELDS)
_SPELL: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(("images", "tools", "finalize"), int),
    **dict.fromkeys(("weights", "baseline_weights"), canonical.weights_text),
    **dict.fromkeys(("causes", "changed_fields"), ",".join),
    "limits": canonical.limits_text,
    "candidate_set": attrgetter("digest"),
}
_SPELLINGS = [(FIELDS.index(name), spell) for name, spell in _SPELL.items()]
