"""The immutable record of why an attempt got its route, or why a request was refused."""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from operator import attrgetter
from typing import Any, Literal

import orjson
from attrs import field, fields, frozen

from . import codec
from .quota.prices import price, weigh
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
    route: str
    quality: float | None
    multiplier_ppm: int
    weights: str = ""


@frozen
class Exclusion:
    route: str
    reason: Reason


@frozen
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
    """A ranking as it is stored: once, however many decisions refer to its digest."""

    ranking: Ranking
    digest: str
    body: bytes = field(repr=False)

    @classmethod
    def of(cls, candidates: Sequence[Candidate], exclusions: Sequence[Exclusion]) -> "CandidateSet":
        def digest_if_cut(whole: Sequence[object], most: int) -> str | None:
            return codec.digest(codec.plain(list(whole))) if len(whole) > most else None

        ranking = Ranking(
            tuple(candidates[:MAX_CANDIDATES]),
            tuple(exclusions[:MAX_EXCLUSIONS]),
            len(candidates),
            len(exclusions),
            digest_if_cut(candidates, MAX_CANDIDATES),
            digest_if_cut(exclusions, MAX_EXCLUSIONS),
        )
        return cls(ranking, codec.digest(codec.plain(ranking)), codec.pack(ranking))

    @classmethod
    def load(cls, digest: str, body: bytes) -> "CandidateSet":
        return cls(codec.unpack(body, Ranking), digest, body)


@frozen(weakref_slot=False)
class Decision:
    """Its fields are the core columns of `routing_decisions`. It never holds prompt text."""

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
    images: int
    tools: int
    minimum_quality: float | None
    route_id: str | None
    error_code: str | None
    multiplier_ppm: int
    weights: str
    tokens_per_credit: int
    quality: float | None
    baseline_ppm: int  # of the route that Quality First would have chosen
    baseline_weights: str
    baseline_quality: float | None
    max_output_tokens: int | None
    limits: str  # what it counts toward besides its user's month, between tabs
    stopped_by: str  # the limit that refused it or changed its route
    task_scope: str | None
    finalize: int  # 1 if its task is exhausted
    causes: tuple[str, ...]
    changed_fields: tuple[str, ...]
    candidate_set: CandidateSet

    @property
    def id(self) -> str:
        return f"{self.request_id}:{self.fallback_index}"

    def cost(self, counts: Sequence[int]) -> int:
        """The nanos for these four token counts, at this decision's rates."""
        return price(weigh(counts, self.weights), self.multiplier_ppm, self.tokens_per_credit)

    @property
    def trigger(self) -> str:
        return self.causes[0]

    @property
    def classification(self) -> Classification:
        return Classification(
            self.task_type,
            self.complexity,
            self.difficulty,
            self.confidence,
            self.classifier_source,
            self.classifier_reason,
        )

    @property
    def candidates(self) -> tuple[Candidate, ...]:
        return self.candidate_set.ranking.candidates

    @property
    def exclusions(self) -> tuple[Exclusion, ...]:
        return self.candidate_set.ranking.exclusions

    @property
    def decision_hash(self) -> str:
        return hash_row(self.row())

    def document(self) -> dict[str, Any]:
        """For people and other programs to read."""
        return {
            "id": self.id,
            **{column: getattr(self, column) for column in CORE_COLUMNS[:-1]},
            **codec.plain(self.candidate_set.ranking),
            "trigger": self.trigger,
            "decision_hash": self.decision_hash,
        }

    def row(self) -> tuple[Any, ...]:
        """The values of `CORE_COLUMNS`."""
        return (
            *_scalars(self),
            ",".join(self.causes),
            ",".join(self.changed_fields),
            self.candidate_set.digest,
        )

    @classmethod
    def from_row(cls, row: Mapping[str, Any], ranking_body: bytes) -> "Decision":
        values = {column: row[column] for column in CORE_COLUMNS}
        for column in ("causes", "changed_fields"):
            values[column] = tuple(filter(None, row[column].split(",")))
        values["candidate_set"] = CandidateSet.load(row["candidate_set"], ranking_body)
        return cls(**values)


CORE_COLUMNS: tuple[str, ...] = tuple(column.name for column in fields(Decision))
_SORTED_KEYS = dict.fromkeys(sorted(CORE_COLUMNS))
_scalars = attrgetter(*CORE_COLUMNS[:-3])


def hash_row(row: Sequence[Any]) -> str:
    # Sorted once here, not by the encoder for each row.
    document = _SORTED_KEYS.copy()
    document.update(zip(CORE_COLUMNS, row))  # noqa: B905
    return sha256(orjson.dumps(document)).hexdigest()
