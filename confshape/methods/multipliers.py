"""Rules with one Lagrange multiplier per limit, and the multipliers that bring error counts to targets.

Under calibrated probabilities, the least-error rule within limits is the one of least expected cost, where
a mistake costs 1 plus the multipliers of the limits that count it. Offsets imitate that rule: they raise a
row's class, lower a column's class, and do half of each for a cell.

A multiplier m is held as its strength log(1 + m), which for both kinds shifts calibrated log-odds by about
that much. Every sample has a critical strength above which a limit stops counting it as an error, so
meeting one target is finding a quantile, and several are met by taking the limits in turn.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from confshape.methods.calibration import Calibration, fit_calibration
from confshape.methods.confusion import Limit
from confshape.methods.correction import as_table, fit_correction
from confshape.methods.decision import Rule
from confshape.methods.softmax import softmax

# Width, in log-odds, of the logistic kernel that smooths counts. It steadies a quantile that rests on a few
# errors, and lets a target below one error reach past the worst sample seen.
_SMOOTHING = 0.25
_ROUNDS = 25
_SETTLED = 0.01


class Family(ABC):
    """The rules of one kind for these limits, fitted on log-probabilities [samples, classes] and labels.

    `correct` allows a local correction, where the kind can use one.
    """

    def __init__(self, limits: Sequence[Limit], log_p: np.ndarray, y: np.ndarray, correct: bool) -> None:
        self.limits = limits
        self.calibration, self.evidence = self._calibrate(log_p, y, correct)
        self.cells = np.array([limit.cells(log_p.shape[1]) for limit in limits], dtype=np.float64)
        # For each limit, the evidence on the samples that it is a share of [classes, samples].
        self.covered = [np.ascontiguousarray(self.evidence[cells.any(1)[y]].T) for cells in self.cells]

    @abstractmethod
    def rule(self, strengths: np.ndarray) -> Rule: ...

    @abstractmethod
    def _calibrate(self, log_p: np.ndarray, y: np.ndarray, correct: bool) -> tuple[Calibration, np.ndarray]:
        """The rules' calibration, and their evidence on these samples as it would be on new ones."""

    @abstractmethod
    def _critical(self, index: int, others: np.ndarray) -> np.ndarray:
        """Each covered sample's critical strength for one limit, given the strengths of the others."""

    def solve(self, targets: np.ndarray, strongest: float, start: np.ndarray | None = None) -> np.ndarray:
        """The least strengths, up to `strongest`, that keep each limit's errors within its target count."""
        strengths = np.zeros(len(targets)) if start is None else start.copy()
        for _ in range(_ROUNDS):
            before = strengths.copy()
            for index, target in enumerate(targets):
                strengths[index] = 0
                strengths[index] = _quantile(self._critical(index, strengths), target, strongest)
            if np.abs(strengths - before).max() < _SETTLED:
                break
        return strengths


class _Offsets(Family):
    """Adds one number per class to the model's own log-probabilities."""

    def rule(self, strengths: np.ndarray) -> Rule:
        offsets = self.calibration.temperature * self._shifts(strengths)
        return Rule(self.calibration, offsets=tuple(offsets.tolist()))

    def _calibrate(self, log_p: np.ndarray, y: np.ndarray, correct: bool) -> tuple[Calibration, np.ndarray]:
        calibration = fit_calibration(log_p, y)
        return calibration, calibration.bounded(log_p)

    def _shifts(self, strengths: np.ndarray) -> np.ndarray:
        shifts = np.zeros(self.cells.shape[-1])
        for limit, strength in zip(self.limits, strengths, strict=True):
            share = strength if None in (limit.actual, limit.predicted) else strength / 2
            if limit.actual is not None:
                shifts[limit.actual] += share
            if limit.predicted is not None:
                shifts[limit.predicted] -= share
        return shifts

    def _critical(self, index: int, others: np.ndarray) -> np.ndarray:
        limit = self.limits[index]
        scores = self.covered[index] / self.calibration.temperature + self._shifts(others)[:, None]
        gap = _gap(scores, limit)
        if limit.actual is None or limit.predicted is None:
            return gap
        # The predicted class falls at half speed against a third class, and at full speed against the actual.
        return np.minimum(2 * gap, scores[limit.predicted] - scores[limit.actual])


class _ExpectedCost(Family):
    """Names the class of least expected cost under calibrated probabilities."""

    def rule(self, strengths: np.ndarray) -> Rule:
        return Rule(self.calibration, costs=as_table(self._costs(strengths)))

    def _calibrate(self, log_p: np.ndarray, y: np.ndarray, correct: bool) -> tuple[Calibration, np.ndarray]:
        calibration = fit_calibration(log_p, y)
        scores = calibration.scores(log_p)
        correction, scores = fit_correction(scores, y) if correct else (None, scores)
        return replace(calibration, correction=correction), softmax(scores).T

    def _costs(self, strengths: np.ndarray) -> np.ndarray:
        return 1 - np.eye(self.cells.shape[-1]) + np.tensordot(np.expm1(strengths), self.cells, 1)

    def _critical(self, index: int, others: np.ndarray) -> np.ndarray:
        p, tiny = self.covered[index], 1e-30
        gap = _gap(-self._costs(others).T @ p, self.limits[index])
        # A unit of multiplier adds to a counted decision's cost the chance that it would be an error.
        slope = self.cells[index].max(1) @ p
        return np.log(np.maximum(1 + gap / (slope + tiny), tiny))


KINDS: dict[str, type[Family]] = {"expected-cost": _ExpectedCost, "offsets": _Offsets}


def _gap(scores: np.ndarray, limit: Limit) -> np.ndarray:
    """By how much the best decision that the limit counts as an error beats the best that it does not."""
    counted = limit.cells(len(scores)).any(0)
    return scores[counted].max(0) - scores[~counted].max(0)


def _quantile(critical: np.ndarray, target: float, strongest: float) -> float:
    """The least strength up to `strongest` with `target` critical ones above it, smoothed and exact."""
    from scipy.optimize import brentq
    from scipy.special import expit

    near = np.sort(critical[critical > -12 * _SMOOTHING])[::-1]

    def excess(strength: float) -> float:
        return expit((near - strength) / _SMOOTHING).sum() - target

    if excess(strongest) >= 0:
        return strongest
    smoothed = brentq(excess, 0, strongest, xtol=_SETTLED / 4) if excess(0) > 0 else 0.0
    # Samples that tie, as votes do, change sides together, so the smoothed count alone can fall short.
    exact = near[int(target)] + _SETTLED if int(target) < len(near) else 0.0
    return float(min(max(smoothed, exact), strongest))
