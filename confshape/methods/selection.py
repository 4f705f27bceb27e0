"""Selection criteria choose, for each pair of classes, among the networks of a pool.

A pool is a table [sets, places]. A place is a pair; or, where one network serves all pairs, there is a single
place. A choice is a table of booleans of the same shape, and the networks chosen for a place are averaged.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from confshape.methods.budget import choose_within
from confshape.methods.greedy import improve
from confshape.methods.reading import pair_scores


@dataclass(frozen=True)
class Evidence:
    """What a criterion may look at. The samples are validation data or, with none, training data."""

    classes: int
    # Log-odds [samples, pairs] -> log-probabilities [samples, classes].
    couple: Callable[[np.ndarray], np.ndarray]
    # The size of each set's networks, [sets].
    weights: np.ndarray
    # On each network's own training images, [sets, places]; the stress loss on warped copies of them.
    train_error: np.ndarray
    train_loss: np.ndarray
    stress_loss: np.ndarray | None
    # The log-odds of each pair's first class, [sets, pairs, samples].
    log_odds: np.ndarray
    y: np.ndarray
    # Where a network is the very one that an earlier set has in that place, [sets, places].
    repeated: np.ndarray


def _whole_set(evidence: Evidence) -> np.ndarray:
    """The set whose coupled error is least."""
    return np.array(
        [[np.mean(evidence.couple(each.T).argmax(1) != evidence.y)] for each in evidence.log_odds]
    )


def _train_error(evidence: Evidence) -> np.ndarray:
    """For each pair, the least error on its training data."""
    return evidence.train_error


def _train_loss(evidence: Evidence) -> np.ndarray:
    """For each pair, the least cross-entropy on its training data."""
    return evidence.train_loss


def _validation_error(evidence: Evidence) -> np.ndarray:
    """For each pair, the least error on its validation data."""
    return pair_scores(evidence.log_odds, evidence.y, evidence.classes)[0]


def _validation_loss(evidence: Evidence) -> np.ndarray:
    """For each pair, the least cross-entropy on its validation data."""
    return pair_scores(evidence.log_odds, evidence.y, evidence.classes)[1]


def _stress_loss(evidence: Evidence) -> np.ndarray:
    """For each pair, the least cross-entropy on warped copies of its training images.

    The warps bring out many more mistakes than a validation set holds, so the score is far less noisy.
    Where there is nothing to warp, it is the training loss.
    """
    return evidence.train_loss if evidence.stress_loss is None else evidence.stress_loss


@dataclass(frozen=True)
class Criterion:
    # Lower is better: [sets, pairs], or [sets, 1] to take sets whole. A tie goes to the earliest set.
    score: Callable[[Evidence], np.ndarray]
    # One that reads `log_odds` or `y` sets one of these two. With the second, training data will do.
    needs_validation: bool = False
    prefers_validation: bool = False
    # Whether the choice is then improved by swaps that lower the coupled loss on validation data.
    greedy: bool = False

    @property
    def reads_validation(self) -> bool:
        """Whether a validation score must be cross-fitted, lest the choice flatter it."""
        return self.needs_validation or self.prefers_validation


CRITERIA: dict[str, Criterion] = {
    "stress-loss": Criterion(_stress_loss),
    "whole-set": Criterion(_whole_set, prefers_validation=True),
    "train-error": Criterion(_train_error),
    "train-loss": Criterion(_train_loss),
    "validation-error": Criterion(_validation_error, needs_validation=True),
    "validation-loss": Criterion(_validation_loss, needs_validation=True),
    "greedy": Criterion(_stress_loss, needs_validation=True, greedy=True),
}


def select(
    name: str, evidence: Evidence, top_k: int = 1, max_weights: float = np.inf
) -> tuple[np.ndarray, np.ndarray]:
    """The choice of up to `top_k` networks for each place, and the scores behind it, both [sets, places]."""
    criterion, shape = CRITERIA[name], evidence.train_loss.shape
    scores = criterion.score(evidence)
    if shape[1] == 1:
        scores = scores.mean(1, keepdims=True)
    costs = evidence.weights * (shape[1] // scores.shape[1])
    # Averaging a network with itself would only double its weights.
    distinct = np.where(evidence.repeated, np.inf, scores) if scores.shape == shape else scores
    choice = np.broadcast_to(choose_within(distinct, costs, top_k, max_weights), shape)
    if criterion.greedy:
        sizes = np.where(evidence.repeated, np.inf, evidence.weights[:, None])
        choice = improve(choice, evidence.log_odds, evidence.y, evidence.couple, sizes, max_weights)
    return choice, np.broadcast_to(scores, shape)
