"""The learned combiner: a softmax regression that corrects a coupling, fitted on held-out data.

A network's verdict on a class that it never saw is arbitrary, but it is consistent: the network for 4 and 9
may call most 7s a 9. A coupling treats that as noise, and a second model can read it as evidence.
"""

from dataclasses import dataclass
from math import comb

import numpy as np

from confshape.methods.coupling import as_square
from confshape.methods.minimizing import minimum
from confshape.methods.softmax import log_loss

# Beyond this, a weight for every class and pair would outnumber any held-out set's samples.
_MOST_CLASSES_BY_PAIR = 20
# Gaussian priors, against a likelihood summed over samples. With no data the coupling stands as it is.
_SCALE_PRIOR = 25.0
_WEIGHT_PRIOR = 3.0


def feature_count(classes: int) -> int:
    return comb(classes, 2) if classes <= _MOST_CLASSES_BY_PAIR else classes


def features(log_odds: np.ndarray, classes: int) -> np.ndarray:
    """[samples, pairs] -> [samples, features]: each pair's verdict from -1 to 1, or each class's mean."""
    if classes <= _MOST_CLASSES_BY_PAIR:
        return np.tanh(log_odds / 2)
    return np.tanh(as_square(log_odds, classes) / 2).sum(1).T / classes


@dataclass(frozen=True, eq=False)
class Stacker:
    """Scores are scale * the coupling's log-probabilities + features @ weights + bias."""

    scale: float
    weights: np.ndarray
    bias: np.ndarray

    def scores(self, log_p: np.ndarray, features: np.ndarray) -> np.ndarray:
        return self.scale * log_p + features @ self.weights + self.bias


def fit_stacker(log_p: np.ndarray, features: np.ndarray, y: np.ndarray) -> Stacker:
    """The most probable correction to log-probabilities [samples, classes], given actual classes `y`."""
    centre = features.sum(0) / max(len(y), 1)
    # Features of unit total variance give the prior the same force for any number of classes. The floor
    # keeps a few samples that happen to agree from magnifying them.
    spread = max(np.sqrt(np.square(features - centre).sum() / max(len(y), 1)), 1.0)
    inputs, scores = (features - centre) / spread, log_p.T.copy()

    def unpack(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scale = np.exp(np.clip(parameters[0] / _SCALE_PRIOR**0.5, -20, 20))
        return float(scale), parameters[1:].reshape(len(scores), -1) / _WEIGHT_PRIOR**0.5

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scale, weights = unpack(parameters)
        losses, slopes = log_loss(scale * scores + weights @ inputs.T, y)
        by_scale = scale * np.vdot(slopes, scores) / _SCALE_PRIOR**0.5
        gradient = np.append(by_scale, slopes @ inputs / _WEIGHT_PRIOR**0.5)
        return losses.sum() + parameters @ parameters / 2, gradient + parameters

    start = np.zeros(1 + len(scores) * len(centre))
    scale, weights = unpack(minimum(loss, start, tol=1e-5))
    return Stacker(scale, weights.T / spread, -weights @ centre / spread)
