"""Limits on error rates: the decision rule that meets them, and a certificate that it does."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from confshape.errors import InputError
from confshape.methods.binomial import fewest_samples, upper_bound
from confshape.methods.confusion import Limit
from confshape.methods.decision import Rule
from confshape.methods.planning import Plan

DEFAULT_KIND = "expected-cost"

# The share of 1 - confidence that the tests of the limits get. The rest buys the simultaneous bounds.
_TEST_SHARE = 0.9


@dataclass(frozen=True)
class Certificate:
    """A rule, and per limit an upper bound on its true rate and its errors among the held samples.

    The bounds hold together at the stated confidence, whether or not the limits are `met`.
    """

    rule: Rule
    met: bool
    bounds: tuple[float, ...]
    errors: tuple[int, ...]
    samples: tuple[int, ...]


def samples_needed(limit_max: float, confidence: float = 0.95) -> int:
    """The fewest held samples under a limit with which `certify` can pass it, and then only with no error."""
    return fewest_samples(limit_max, _test_level(confidence))


def fit_rule(
    kind: str,
    limits: Sequence[Limit],
    log_p: np.ndarray,
    y: np.ndarray,
    certification_counts: Sequence[int],
    confidence: float = 0.95,
) -> Rule:
    """The least-error rule that meets the limits here with the margin that certification will need.

    `kind` is a key of `multipliers.KINDS`. Where the model's own decisions fall short, "expected-cost" also
    tries a local correction of its probabilities, which can leave it more accurate than the model itself.

    `certification_counts` is the size of each class in the held data. If no rule has that margin, the result
    is the nearest trade-off: the one with the fewest errors when each error too many counts twentyfold.
    """
    plan = Plan(kind, limits, log_p, y, certification_counts, _test_level(confidence))
    return plan.family.rule(plan.planned())


def certify(
    kind: str,
    limits: Sequence[Limit],
    log_p: np.ndarray,
    y: np.ndarray,
    held_log_p: np.ndarray,
    held_y: np.ndarray,
    confidence: float = 0.95,
) -> Certificate:
    """The least cautious rule that the held data shows to meet the limits, or else that of `fit_rule`.

    This is Learn-then-Test (Angelopoulos et al.). A path of rules, from the most cautious to the plain one,
    is fitted on `log_p` and `y`; of the held data it knows only the class sizes. With a = 1 - confidence:

    1. The rules are tested in that order until one fails. A rule passes if every limit's exact binomial
       bound at level 0.9 a is within its max. To pass any rule that breaks a limit, the walk must pass the
       first such rule on a limit that it breaks. That is one test, fixed in advance, so the chance is at
       most 0.9 a, however many rules and limits there are. Each passed rule is thus bounded by the limits.
    2. The other 0.1 a is split over every rule and limit, so those bounds hold all at once.

    With probability 1 - a neither step errs, and then the smaller of the two bounds is true of every rule on
    the path, whichever is returned. The held samples must be independent, drawn within each class like the
    data that the bounds are for, and unused in training or choosing the model. A column's rate pools the
    other classes in their held proportions (see `upper_bound`).
    """
    held_counts = np.bincount(held_y, minlength=log_p.shape[1])
    plan = Plan(kind, limits, log_p, y, held_counts, _test_level(confidence))
    rules = [plan.family.rule(strengths) for strengths in (plan.planned(), *plan.path())]
    evidence = rules[0].evidence(held_log_p)
    errors = np.array([plan.errors(rule.choose(evidence), held_y) for rule in rules])
    bounds = _joint_bounds(errors, plan.held, plan.maxima, _alpha(confidence))
    certified = np.flatnonzero((bounds <= plan.maxima).all(1))
    chosen = certified.max(initial=0)
    per_limit = (tuple(values.tolist()) for values in (bounds[chosen], errors[chosen], plan.held))
    return Certificate(rules[chosen], len(certified) > 0, *per_limit)


def _joint_bounds(errors: np.ndarray, samples: np.ndarray, maxima: np.ndarray, alpha: float) -> np.ndarray:
    """Bounds [rules, limits]. Rule 0 is the fallback, and the others are the path, in order."""
    # The fallback and the plain rule get a third each, since theirs are the bounds most often shown.
    weights = np.full(len(errors), 1 / (3 * len(errors)))
    weights[[0, -1]] = 1 / 3
    bounds = upper_bound(errors, samples, (1 - _TEST_SHARE) * alpha * weights[:, None] / len(maxima))
    passes = (upper_bound(errors[1:], samples, _TEST_SHARE * alpha) <= maxima).all(1)
    walked = 1 + np.flatnonzero(np.logical_and.accumulate(passes))
    bounds[walked] = np.minimum(bounds[walked], maxima)
    return bounds


def _test_level(confidence: float) -> float:
    return _TEST_SHARE * _alpha(confidence)


def _alpha(confidence: float) -> float:
    if not 0 < confidence < 1:
        raise InputError(f"The confidence must lie between 0 and 1 (95 % is 0.95), not {confidence:g}.")
    return 1 - confidence
