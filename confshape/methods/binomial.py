"""Exact upper bounds on an error rate, from a count of errors."""

import math
from bisect import bisect_right

import numpy as np
from numpy.typing import ArrayLike

from confshape.errors import InputError


def upper_bound(errors: ArrayLike, samples: ArrayLike, alpha: ArrayLike) -> np.ndarray:
    """The Clopper-Pearson bound: the true rate exceeds it with probability at most `alpha`.

    It also holds when the samples are independent but err at different rates, as the classes of a column do
    under a stratified split; the true rate is then their mean. Such a count is less spread than the binomial
    of the same mean, whose lower tail is the heavier at every count that is at least 1 below that mean.
    Keeping the bound at (errors + 1) / samples or more confines the test to those counts.
    """
    from scipy.special import betainccinv

    errors, samples = np.asarray(errors), np.asarray(samples)
    bound = betainccinv(errors + 1, np.maximum(samples - errors, 1), alpha)
    return np.where(errors < samples, np.maximum(bound, (errors + 1) / np.maximum(samples, 1)), 1.0)


def most_errors(rate: float, samples: int, alpha: float) -> int:
    """The largest count whose bound is within `rate`, or -1 if even no error at all is not enough."""
    return bisect_right(range(samples + 1), rate, key=lambda k: float(upper_bound(k, samples, alpha))) - 1


def fewest_samples(rate: float, alpha: float) -> int:
    """How many samples without an error bring the bound within `rate`."""
    if rate <= 0:
        raise InputError("No amount of data can show that a rate is exactly 0. Give the limit a max above 0.")
    if rate >= 1:
        return 0
    return math.ceil(max(math.log(alpha) / math.log1p(-rate), 1 / rate))


def root_deviation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The standard deviation of the gap between a rate's square roots on samples of these two sizes.

    The square root of a small rate has variance 1 / (4 n), whatever the rate.
    """
    return np.sqrt(1 / first + 1 / second) / 2
