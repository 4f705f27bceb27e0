"""Calibration of each pair's log-odds, on the held-out samples of that pair's two classes."""

import numpy as np

from confshape.methods.coupling import bounded, layout
from confshape.methods.minimizing import minimum
from confshape.methods.probabilities import sigmoid

# Gaussian priors, against a likelihood summed over samples. A pair makes few mistakes or none, so its own
# data cannot fix its scale: the pairs share one, and each strays from it only on good evidence.
_SHARED_SCALE_PRIOR = 5.0  # for each other class, since one bad sample loses against them all
_OWN_SCALE_PRIOR = 25.0
_SHIFT_PRIOR = 20.0


def fit_pairs(
    log_odds: np.ndarray, y: np.ndarray, classes: int, shifted: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """Each pair's most probable scale, which is positive, and if `shifted` its shift, both [pairs]."""
    count = log_odds.shape[1]
    pair, sign, margin = _contests(log_odds, y, classes)
    # Parameters in units of their priors' spread make the loss curve about equally in every direction.
    own_unit = _OWN_SCALE_PRIOR**-0.5
    shift_unit = _SHIFT_PRIOR**-0.5 if shifted else 0.0
    shared_prior = _SHARED_SCALE_PRIOR * (classes - 1)
    shared_unit = (shared_prior + count * _OWN_SCALE_PRIOR) ** -0.5
    prior = np.append(shared_prior * shared_unit**2, np.ones(2 * count))

    def unpack(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own, shift = parameters[1:].reshape(2, count)
        return np.exp((shared_unit * parameters[0] + own_unit * own).clip(-20, 20)), shift_unit * shift

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scale, shift = unpack(parameters)
        scaled = scale[pair] * margin
        calibrated = scaled + shift[pair] * sign
        slopes = -sigmoid(-calibrated)
        by_scale, by_shift = (np.bincount(pair, slopes * each, count) for each in (scaled, sign))
        gradient = np.r_[shared_unit * by_scale.sum(), own_unit * by_scale, shift_unit * by_shift]
        pull = prior * parameters
        return np.logaddexp(0, -calibrated).sum() + pull @ parameters / 2, gradient + pull

    scale, shift = unpack(minimum(loss, np.zeros(len(prior)), tol=1e-6))
    return scale, (shift if shifted else None)


def _contests(log_odds: np.ndarray, y: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each sample against each other class: the pair, 1 or -1 for its side, and its own class's log-odds."""
    place, side = layout(classes)
    sample, rival = np.nonzero(y[:, None] != np.arange(classes))
    pair, sign = place[y[sample], rival], side[y[sample], rival]
    return pair, sign, sign * bounded(log_odds[sample, pair])
