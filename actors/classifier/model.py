"""The model stage: a linear model over words and word pairs, in plain Python.

A feature's weights are packed side by side in one integer. So one `sum` scores every task type
and the difficulty together, with no loop in Python.
"""

import re
import zlib
from bisect import bisect_right
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from math import exp, log1p
from operator import add
from pathlib import Path
from struct import Struct
from struct import error as struct_error
from typing import Any

import msgpack
from attrs import asdict, frozen

from ...protocol.errors import Code, GovernorError
from ...protocol.values import COMPLEXITIES, TASK_TYPES, Classification, TaskType

OTHER = "other"  # the label of text that the model should not be sure of
SCALE = 1024  # weights are stored as integers
MAX_BYTES = 64 * 2**20

_FORMAT = 1
# Characters and tokens, from the head and from the tail. Most prompts need only the glance.
GLANCE, LOOK = (110, 30, 20, 6), (300, 100, 70, 25)
_SURE_AT_A_GLANCE = 0.8
_GLANCE_LENGTH = log1p(sum(GLANCE[2:]))
_LONGEST = 4000
# A word, a Han character or a mark. Every number becomes the empty token.
_TOKEN = re.compile(r" ?+(?:([a-zß-ɏ]++|[^\s0-9])|[0-9]++)")
_FAMILIAR = 0.65  # below this share of known words, confidence falls
_TIERS = (0.33, 0.65)
# Rare in training data, and dear to get wrong.
_HARD = frozenset(("prove", "proof", "racecondition", "raceconditions", "deadlock", "deadlocks"))
_HARD |= {"\tshowthat", "证明", "求证", "竞态", "死锁"}
_HALF_LANE = 2**31


Reading = tuple[set[str], int, tuple[float, float]]
"""A text's features, how many of them are single tokens, and its length and count of numbers."""


def read(text: str, window: tuple[int, int, int, int] = GLANCE) -> Reading:
    head, tail, first, last = window
    stretch = 1.0
    if len(text) > head + tail:
        text, stretch = f"{text[:head]} {text[-tail:]}", min(len(text), _LONGEST) / (head + tail)
    tokens = _TOKEN.findall(text.lower())
    measures = log1p(len(tokens) * stretch), log1p(tokens.count("") * stretch)
    del tokens[first:-last]
    features = set(tokens)
    words = len(features)
    pairs = list(map(add, tokens, tokens[1:])) or tokens
    if pairs:  # how a request opens and ends says more than its topic
        features.update(
            pairs, (f"\t{tokens[0]}", f"\t{pairs[0]}", f"{tokens[-1]}\n", f"{pairs[-1]}\n")
        )
    return features, words, measures


def is_word(feature: str) -> bool:
    return not feature or _TOKEN.findall(feature) == [feature]


@frozen
class Weights:
    """A trained model as it is stored: zlib over msgpack."""

    labels: Sequence[str]
    features: Sequence[str]
    rows: bytes
    """Little-endian int32s for each feature: one for each label, the difficulty, the square of
    the feature's own weight, and whether it is a word."""
    biases: Sequence[float]  # of the labels, then the difficulty
    measures: Sequence[float]  # toward the difficulty
    format: int = _FORMAT

    def dump(self) -> bytes:
        return zlib.compress(msgpack.packb(asdict(self)), 9)


class Model:
    def __init__(self, weights: Weights) -> None:
        self._labels: Sequence[Any] = weights.labels
        if weights.format != _FORMAT or not {OTHER} < set(self._labels) <= {OTHER, *TASK_TYPES}:
            raise ValueError
        *self._biases, self._base = map(float, weights.biases)
        self._for_length, self._for_numbers = map(float, weights.measures)
        self._lanes = lanes = Struct(f"<{len(self._labels) + 3}i")
        if len(self._biases) != len(self._labels):
            raise ValueError
        # With the top bit of each lane flipped, lanes are unsigned, and sums borrow correctly.
        self._flip = flip = sum(_HALF_LANE << 32 * lane for lane in range(lanes.size // 4))
        rows = Struct(f"{lanes.size}s").iter_unpack(weights.rows)
        packed = ((int.from_bytes(row, "little") ^ flip) - flip for (row,) in rows)
        # With one key that is no str, the dict keeps its hashes, and a miss reads no string.
        self._weights: dict[str | None, int] = {None: 0}
        self._weights.update(zip(weights.features, packed, strict=True))

    def classify(
        self,
        text: str,
        task_type: TaskType | None = None,
        confidence: float = 0,
        source: str = "model",
    ) -> Classification:
        """Given a task type from an earlier stage, this adds only the difficulty."""
        features, words, (length, numbers) = read(text)
        scores, unit, hardness, known = self._score(features)
        if task_type is None:
            task_type, confidence = self._choose(scores, unit, known, words)
            if confidence < _SURE_AT_A_GLANCE and length > _GLANCE_LENGTH:
                more, words, _ = read(text, LOOK)
                scores, unit, _, known = self._score(more)
                task_type, confidence = self._choose(scores, unit, known, words)
        hardness += length * self._for_length + numbers * self._for_numbers
        difficulty = _recorded(1 / (1 + exp(2 - 4 * (hardness + self._base))))
        if task_type in ("coding", "reasoning") and not _HARD.isdisjoint(features):
            difficulty = max(difficulty, _TIERS[1])
        tier = COMPLEXITIES[bisect_right(_TIERS, difficulty)]
        return Classification(
            task_type, tier, difficulty=difficulty, confidence=confidence, source=source
        )

    def _score(self, features: set[str]) -> tuple[list[int], float, float, int]:
        """The labels' scores and their unit, the words' difficulty, and how many are known."""
        lanes, flip = self._lanes, self._flip
        total = sum(filter(None, map(self._weights.get, features)), flip) ^ flip
        *scores, hardness, squares, known = lanes.unpack(total.to_bytes(lanes.size, "little"))
        unit = (SCALE * squares) ** -0.5 if squares else 0
        return scores, unit, hardness * unit, known

    def _choose(
        self, scores: list[int], unit: float, known: int, words: int
    ) -> tuple[TaskType, float]:
        odds = [exp(score * unit + bias) for score, bias in zip(scores, self._biases)]  # noqa: B905
        best = max(odds)
        label, confidence = self._labels[odds.index(best)], best / sum(odds)
        if label == OTHER or not known:
            return "general", 0
        if known < _FAMILIAR * words:
            confidence *= (known / (_FAMILIAR * words)) ** 2
        return label, _recorded(confidence)


def _recorded(share: float) -> float:
    """As `plain_number` gives it, at a fraction of the cost."""
    return int(share * 9999) / 10_000 or 0


def _parse(content: bytes) -> Model:
    return Model(Weights(**msgpack.unpackb(zlib.decompressobj().decompress(content, MAX_BYTES))))


@cache
def _shipped() -> Model:
    return _parse((files(__package__) / "model.bin").read_bytes())


def load_model(path: str | None) -> Model:
    if path is None:
        return _shipped()
    try:
        with Path(path).open("rb") as file:
            return _parse(file.read(MAX_BYTES))
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
    except (ValueError, TypeError, zlib.error, struct_error):
        problem = "is not a model from this version of `governor train`"
    raise GovernorError(Code.CONFIG_INVALID, f"classifier.model_path: {path} {problem}")
