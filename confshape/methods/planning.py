"""Aiming decision rules at limits, with the margin that a test on held data will need."""

import math
from collections.abc import Sequence

import numpy as np

from confshape.errors import InputError, check_choice
from confshape.methods.binomial import most_errors, root_deviation
from confshape.methods.confusion import Limit
from confshape.methods.multipliers import KINDS

# Margins count standard deviations of the difference between a rate on the fitting and on the held data.
_PLANNED_MARGIN = 0.5
_PATH_MARGINS = np.linspace(-4, 4, 17)
_STEPS_BETWEEN_MARGINS = 5
# A mistake over a limit may weigh as 10,000 others; or as 20 if the limits are out of reach in any case,
# so that a trade-off does not give up whole classes for its last few errors.
_STRONGEST = math.log(10_000)
_STRONGEST_IN_TRADE_OFF = math.log(20)


class Plan:
    """What is settled before the held data is seen: the rates that will pass, and rules aimed at them.

    `alpha` is the level at which each limit will be tested.
    """

    def __init__(
        self,
        kind: str,
        limits: Sequence[Limit],
        log_p: np.ndarray,
        y: np.ndarray,
        held_counts: Sequence[int] | np.ndarray,
        alpha: float,
    ) -> None:
        _check(kind, limits, log_p)
        self.y = y
        self.cells = np.array([limit.cells(log_p.shape[1]) for limit in limits])
        self.maxima = np.array([limit.max for limit in limits])
        self.held = np.array([limit.samples(held_counts) for limit in limits])
        self.seen = np.array([limit.samples(np.bincount(y, minlength=log_p.shape[1])) for limit in limits])
        allowed = np.array([most_errors(m, n, alpha) for m, n in zip(self.maxima, self.held, strict=True)])
        self.certifiable = allowed >= 0
        held, seen = np.maximum(self.held, 1), np.maximum(self.seen, 1)
        self.passing = np.where(self.certifiable, (allowed + 0.5) / held, self.maxima)
        self.deviation = root_deviation(held, seen)
        # A model that meets its limits as it is keeps its own decisions, with no second model on top.
        suffices = self._margins(log_p.argmax(1)).min() >= _PLANNED_MARGIN
        self.family = KINDS[kind](limits, log_p, y, correct=not suffices)

    def errors(self, decisions: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.cells[:, y, decisions].sum(1)

    def planned(self) -> np.ndarray:
        """The strengths that the walk is expected to end near, or those of the nearest trade-off."""
        if self.certifiable.all():
            for margin in (_PLANNED_MARGIN, 0):
                strengths = self.family.solve(self._targets(margin), _STRONGEST)
                if self._margins(self._decisions(strengths)).min() >= 0:
                    return strengths
        return self.family.solve(self._targets(0), _STRONGEST_IN_TRADE_OFF)

    def path(self) -> np.ndarray:
        """Strengths [rules, limits], from the rule that is likeliest to pass down to the plain one."""
        from scipy.special import log_ndtr

        knots = [np.zeros(len(self.maxima))]
        for margin in _PATH_MARGINS:
            knots.append(self.family.solve(self._targets(margin), _STRONGEST, start=knots[-1]))
        # Limits that pull against each other allow only so much caution; beyond it one of them gives way.
        chances = np.array([log_ndtr(self._margins(self._decisions(knot))).sum() for knot in knots])
        first = np.flatnonzero(chances == chances.max())[-1]
        steps = np.linspace(first, 0, first * _STEPS_BETWEEN_MARGINS + 1)
        path = np.transpose([np.interp(steps, range(len(knots)), column) for column in np.transpose(knots)])
        return path[np.append(True, np.diff(path, axis=0).any(1))]

    def _targets(self, margin: float) -> np.ndarray:
        """Error counts on the fitting data that lie this far inside the passing rates."""
        root = np.maximum(np.sqrt(self.passing) - margin * self.deviation, 0)
        # No strength brings a smoothed count to 0, so the least target is a fraction of one error.
        return np.maximum(root**2 * self.seen, 0.5 * math.exp(-margin))

    def _decisions(self, strengths: np.ndarray) -> np.ndarray:
        return self.family.rule(strengths).choose(self.family.evidence)

    def _margins(self, decisions: np.ndarray) -> np.ndarray:
        rates = self.errors(decisions, self.y) / np.maximum(self.seen, 1)
        return (np.sqrt(self.passing) - np.sqrt(rates)) / self.deviation


def _check(kind: str, limits: Sequence[Limit], log_p: np.ndarray) -> None:
    check_choice("decision rule", kind, KINDS)
    if not limits:
        raise InputError("Fitting a decision rule needs at least one limit.")
    if not (log_p < np.inf).all():
        raise InputError("The model's log-probabilities hold NaN or infinity, so no rule can be fitted.")
    classes = log_p.shape[1]
    for limit in limits:
        if not all(k is None or 0 <= k < classes for k in (limit.actual, limit.predicted)):
            raise InputError(f"{limit} names a class outside 0 to {classes - 1}.")
