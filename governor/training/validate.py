"""Training with validation. Whole sources are left out, since a random split flatters."""

import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from attrs import frozen
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.metrics import f1_score

from ..actors.classifier.model import OTHER, Model, Weights
from ..protocol.values import Classification
from .data import Example, Outcome
from .fit import Fit

T = TypeVar("T")
Track = Callable[[Sequence[Any], str], Iterable[Any]]

CONFIDENT = 0.7
_MOST_FOLDS = 20
_OUTCOME_FOLDS = 5


@frozen
class Trained:
    weights: Weights
    by_source: bool  # or else there was one source, and the split was random
    predictions: list[tuple[Example, Classification]]
    difficulties: list[tuple[Outcome, float]]
    """Each of these two comes from a model that had not seen the row."""

    def macro_f1(self, lang: str | None = None) -> float:
        pairs = [(e.task_type, c.task_type) for e, c in self.predictions if lang in (None, e.lang)]
        truth, said = zip(*pairs, strict=True)
        return float(f1_score(truth, said, labels=sorted(set(truth)), average="macro"))

    def when_confident(self) -> tuple[float, float]:
        """The share of prompts that are covered, and the share of those that are right."""
        sure = [
            e.task_type == c.task_type for e, c in self.predictions if c.confidence >= CONFIDENT
        ]
        return len(sure) / len(self.predictions), sum(sure) / (len(sure) or 1)

    def gains(self, source: str) -> list[float]:
        """What the strong model adds on each prompt, hardest first."""
        rows = sorted((p for p in self.difficulties if p[0].source == source), key=lambda p: -p[1])
        return [row.strong - row.weak for row, _ in rows]

    def apgr(self, source: str) -> float:
        """The area under the quality gap recovered, against the share of strong calls."""
        gains = np.array(self.gains(source))
        return float((gains.cumsum() - gains / 2).mean() / (gains.sum() or np.nan))


def _folds(
    rows: Sequence[T], groups: Sequence[object], most: int, seed: int
) -> list[tuple[list[T], list[T]]]:
    names = list(dict.fromkeys(groups))
    random.Random(seed).shuffle(names)
    fold_of = {name: place % most for place, name in enumerate(names)}
    placed = [(row, fold_of[group]) for row, group in zip(rows, groups, strict=True)]
    return [
        ([row for row, at in placed if at != fold], [row for row, at in placed if at == fold])
        for fold in range(min(most, len(names)))
    ]


def _sharpness(held_out: Sequence[tuple[Fit, list[Example]]]) -> float:
    """The temperature under which the left-out labels are likeliest."""
    scored = [
        (fit.scores([row.text for row in known]), [fit.labels.index(r.task_type) for r in known])
        for fit, rows in held_out
        if (known := [row for row in rows if row.task_type in fit.labels])
    ]

    def loss(sharpness: float) -> float:
        return -sum(log_softmax(s * sharpness, 1)[range(len(y)), y].sum() for s, y in scored)

    return round(float(minimize_scalar(loss, bounds=(0.5, 2), method="bounded").x), 2)


def train(
    built_in: Sequence[Example],
    given: Sequence[Example],
    outcomes: Sequence[Outcome],
    seed: int,
    track: Track,
) -> Trained:
    by_source = len({row.source for row in given}) > 1
    groups = [row.source if by_source else row.text for row in given]
    folds = _folds(given, groups, _MOST_FOLDS if by_source else _OUTCOME_FOLDS, seed)
    held_out = [(Fit(built_in, seen), rest) for seen, rest in track(folds, "Task types")]
    sharpness, predictions = _sharpness(held_out), []
    for fit, rows in held_out:
        model = Model(fit.weights(None, sharpness))
        predictions += [(row, model.classify(row.text)) for row in rows if row.task_type != OTHER]

    whole, difficulties = Fit(built_in, given), []
    subjects = [row.subject or row.text for row in outcomes]
    for seen, rest in track(_folds(outcomes, subjects, _OUTCOME_FOLDS, seed), "Difficulty"):
        model = Model(whole.weights(seen, sharpness))
        difficulties += [(row, model.classify(row.text).difficulty) for row in rest]
    return Trained(whole.weights(outcomes, sharpness), by_source, predictions, difficulties)
