"""Confusion matrices [actual, predicted], the rates read from them, and limits on those rates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from confshape.errors import InputError


def confusion_counts(actual: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """The matrix over all `classes`, whether or not each occurs."""
    return np.bincount(actual * classes + predicted, minlength=classes**2).reshape(classes, classes)


def mistakes(counts: np.ndarray, actual: int | None = None, predicted: int | None = None) -> tuple[int, int]:
    """How many samples fell into a part of the matrix, and how many could have.

    `actual` alone gives that class's type I errors, out of its samples; `predicted` alone its type II
    errors, out of the other classes' samples; both give one cell, out of its row; neither, all errors.
    """
    if actual is not None:
        samples = counts[actual].sum()
        errors = samples - counts[actual, actual] if predicted is None else counts[actual, predicted]
    elif predicted is not None:
        samples = counts.sum() - counts[predicted].sum()
        errors = counts[:, predicted].sum() - counts[predicted, predicted]
    else:
        samples = counts.sum()
        errors = samples - counts.trace()
    return int(errors), int(samples)


@dataclass(frozen=True)
class Limit:
    """An error rate's highest acceptable value.

    With `actual` alone it is on a row: the share of that class called something else (type I). With
    `predicted` alone, a column: the share of the other classes called that one (type II). With both, a cell:
    the share of `actual` called `predicted`.
    """

    actual: int | None
    predicted: int | None
    max: float

    def __post_init__(self) -> None:
        if self.actual == self.predicted:
            raise InputError("A limit needs an actual class, a predicted class, or two different ones.")
        if not 0 <= self.max <= 1:
            raise InputError(f"A limit's max is a share between 0 and 1 (5 % is 0.05), not {self.max:g}.")

    def cells(self, classes: int) -> np.ndarray:
        """Which cells of a confusion matrix [actual, predicted] are its errors."""
        counted = ~np.eye(classes, dtype=bool)
        if self.actual is not None:
            counted[np.arange(classes) != self.actual, :] = False
        if self.predicted is not None:
            counted[:, np.arange(classes) != self.predicted] = False
        return counted

    def samples(self, class_counts: Sequence[int] | np.ndarray) -> int:
        """How many samples the rate is a share of, given the size of each class."""
        return int(np.asarray(class_counts)[self.cells(len(class_counts)).any(1)].sum())

    def count(self, counts: np.ndarray) -> tuple[int, int]:
        """The errors in a confusion matrix, and the number of samples that they are a share of."""
        return mistakes(counts, self.actual, self.predicted)
