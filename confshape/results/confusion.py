"""One trial's confusion matrix, or its difference from a baseline's."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from confshape.errors import InputError, suggest
from confshape.results.spreadsheet import csv_text
from confshape.results.summary import SweepResult
from confshape.store.trial import Trial


@dataclass(frozen=True)
class Confusion:
    trial: Trial
    split: str
    baseline: Trial | None
    labels: list[str]
    # Summed over the repeats, and less the baseline's.
    counts: list[list[int]]
    limits: list[dict[str, Any]]

    @classmethod
    def of(
        cls, result: SweepResult, name: int | str, split: str | None, baseline: int | str | None
    ) -> "Confusion":
        trial = _with_matrices(result, name)
        split = split or trial.main_split or ""
        if split not in trial.confusion:
            raise InputError(f"{result.name} has no split {split!r}. {suggest(split, trial.confusion)}")
        labels, counts = trial.confusion[split]["labels"], trial.confusion[split]["counts"]
        other = None if baseline is None else _with_matrices(result, baseline)
        if other:
            if not trial.is_comparable(other, split):
                raise InputError(
                    f"Trials {trial.number} and {other.number} differ in their classes on {split}."
                )
            counts = np.subtract(counts, other.confusion[split]["counts"]).tolist()
        return cls(trial, split, other, labels, counts, result.limits)

    def to_json(self) -> dict[str, Any]:
        which = {"trial": self.trial.number, "baseline": self.baseline and self.baseline.number}
        return which | {"split": self.split, "labels": self.labels, "counts": self.counts}

    def to_csv(self) -> str:
        rows = ([label, *row] for label, row in zip(self.labels, self.counts, strict=True))
        return csv_text([["actual \\ predicted", *self.labels], *rows])


def _with_matrices(result: SweepResult, name: int | str) -> Trial:
    if name == "best" and result.best is None:
        raise InputError(f"{result.name} has no best trial. {result.verdict}")
    trial = result.find(str(result.best) if name == "best" else name)
    if not trial.confusion:
        cause = "its function returns no predictions" if trial.state == "complete" else f"it is {trial.state}"
        raise InputError(f"Trial {trial.number} has no confusion matrix: {cause}.")
    return trial
