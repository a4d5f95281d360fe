"""Fitting the weights: logistic regression for the task type, and ridge for the difficulty.

Neither solver draws a random number, so the same data gives the same model.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import normalize

from ..actors.classifier import model
from ..actors.classifier.model import GLANCE, LOOK, SCALE, Weights
from .data import Example, Outcome

# A source with many rows teaches its own style as much as its task, so its rows count less.
_FULL_WEIGHT_ROWS = 60
_BUILT_IN_WEIGHT = 4
_INVERSE_PENALTY = 15
_TARGETS = {"low": 0.1, "medium": 0.5, "high": 1.0}
_RIDGE_PENALTY = 5.0
_OUTCOME_WEIGHT = 0.15  # one pair of scores is mostly chance

_read = cache(model.read)


class Fit:
    """The vocabulary and the task types. The difficulty is fitted only when it is needed."""

    def __init__(self, built_in: Sequence[Example], given: Sequence[Example]) -> None:
        self._examples = examples = [*built_in, *given]
        counts = Counter(
            feature
            for row in examples
            for feature in _read(row.text, LOOK)[0] | _read(row.text, GLANCE)[0]
        )
        taught = {f for row in built_in for f in row.text.lower().split() if f.isalpha()}
        self._features = sorted(f for f, count in counts.items() if count > 1 or f in taught)
        self._columns = {feature: column for column, feature in enumerate(self._features)}
        rarity = np.log(len(examples) / np.array([counts[f] + 1 for f in self._features])) + 1
        self._rarity = np.sqrt(rarity)

        sizes = Counter((row.source, row.task_type, row.lang) for row in given)
        shares = [_FULL_WEIGHT_ROWS / sizes[row.source, row.task_type, row.lang] for row in given]
        weights = np.array([_BUILT_IN_WEIGHT] * len(built_in) + [min(1, s) ** 0.5 for s in shares])
        labels = np.array([row.task_type for row in examples])
        for label in set(labels) - {model.OTHER}:
            weights[labels == label] *= len(labels) / 5 / weights[labels == label].sum()
        self._tasks = LogisticRegression(max_iter=1000, tol=1e-5)
        texts = [row.text for row in examples]
        views = sparse.vstack([self._matrix(texts, window) for window in (GLANCE, LOOK)])
        # The penalty is set through the weights, since scikit-learn is renaming its parameter.
        self._tasks.fit(views, np.tile(labels, 2), np.tile(weights, 2) * _INVERSE_PENALTY / 2)
        self.labels: list[str] = self._tasks.classes_.tolist()

    def _matrix(self, texts: Sequence[str], window: tuple[int, ...] = GLANCE) -> Any:
        found = [
            sorted(self._columns[f] for f in _read(t, window)[0] if f in self._columns)
            for t in texts
        ]
        columns = np.array([column for row in found for column in row], dtype=np.int32)
        starts = np.cumsum([0, *map(len, found)])
        shape = len(texts), len(self._features)
        return normalize(sparse.csr_matrix((self._rarity[columns], columns, starts), shape))

    def _difficulty(self, outcomes: Sequence[Outcome]) -> tuple[Any, list[float], float]:
        """Tiers fix the scale. Outcomes only order prompts within their source, whose own level
        is taken up by a column of its own."""
        tiers = [(row.text, _TARGETS[row.complexity]) for row in self._examples if row.complexity]
        texts, targets = zip(*tiers, *((o.text, o.strong - o.weak) for o in outcomes), strict=True)
        sources = sorted({row.source for row in outcomes})
        levels = [[0] * len(sources)] * len(tiers)
        levels += [[100 * (row.source == source) for source in sources] for row in outcomes]
        dense = [
            [*_read(text, GLANCE)[2], *level] for text, level in zip(texts, levels, strict=True)
        ]
        ridge = Ridge(_RIDGE_PENALTY, solver="sparse_cg", tol=1e-8).fit(
            sparse.hstack([self._matrix(texts), sparse.csr_matrix(dense)]).tocsr(),
            targets,
            np.array([1] * len(tiers) + [_OUTCOME_WEIGHT] * len(outcomes)),
        )
        words, rest = np.split(ridge.coef_, [len(self._features)])
        return words, rest[:2].tolist(), float(ridge.intercept_)

    def scores(self, texts: Sequence[str]) -> Any:
        return self._tasks.decision_function(self._matrix(texts))

    def weights(self, outcomes: Sequence[Outcome] | None, sharpness: float = 1) -> Weights:
        """`sharpness` calibrates the confidence. With no `outcomes` list, difficulty is flat."""
        hardness, measures, base = np.zeros(len(self._features)), [0.0, 0.0], 0.5
        if outcomes is not None:
            hardness, measures, base = self._difficulty(outcomes)
        lanes = np.vstack([self._tasks.coef_ * sharpness, hardness, self._rarity]) * self._rarity
        words = [model.is_word(feature) for feature in self._features]
        rows = np.vstack([np.rint(lanes * SCALE), words]).T.astype("<i4").tobytes()
        biases = [*(self._tasks.intercept_ * sharpness).tolist(), base]
        return Weights(
            self.labels,
            self._features,
            rows,
            [round(bias, 4) for bias in biases],
            [round(measure, 4) for measure in measures],
        )
