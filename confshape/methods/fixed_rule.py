"""Limits for a decision rule that was not fitted to them: plain argmax, or the user's own numbers."""

from collections.abc import Sequence

import numpy as np

from confshape.methods.binomial import fewest_samples, root_deviation, upper_bound
from confshape.methods.confusion import Limit, confusion_counts
from confshape.methods.decision import Rule
from confshape.methods.limits import Certificate


def certify_fixed(
    rule: Rule, limits: Sequence[Limit], held_log_p: np.ndarray, held_y: np.ndarray, confidence: float
) -> Certificate:
    """Exact binomial bounds. Each limit gets an equal share of 1 - confidence, so they hold together."""
    counts = confusion_counts(held_y, rule.decide(held_log_p), held_log_p.shape[1])
    errors, samples = np.transpose([limit.count(counts) for limit in limits])
    bounds = upper_bound(errors, samples, (1 - confidence) / len(limits))
    met = bool((bounds <= [limit.max for limit in limits]).all())
    return Certificate(rule, met, tuple(bounds.tolist()), tuple(errors.tolist()), tuple(samples.tolist()))


def expected_bounds(rates: np.ndarray, seen: np.ndarray, held: np.ndarray, confidence: float) -> np.ndarray:
    """The bounds that `held` samples would give, were they one standard deviation worse than the `seen` ones.

    Without that margin a search would settle on a rule right at the edge, whose certificate fails half
    the time.
    """
    worse = np.minimum(np.sqrt(rates) + root_deviation(seen, held), 1) ** 2
    return upper_bound(np.floor(worse * held), held, (1 - confidence) / len(rates))


def samples_needed_fixed(limit_max: float, limits: int, confidence: float) -> int:
    """The fewest held samples with which `certify_fixed` can pass a limit, and then only with no error."""
    return fewest_samples(limit_max, (1 - confidence) / limits)
