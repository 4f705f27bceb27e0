"""Which errors trade against each other, and what each swept number costs in total error."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from confshape.errors import InputError, suggest
from confshape.methods.effects import Interval, effects, interval, pivots
from confshape.results.summary import SweepResult
from confshape.store.trial import Trial

_PIVOTS = 6
_MOST_LEVELS = 12
_FEWEST_TRIALS_TO_CORRELATE = 4


@dataclass(frozen=True)
class Pivot:
    """Two classes that are mistaken for each other. Counts are per repeat."""

    first: str
    second: str
    first_as_second: Interval
    second_as_first: Interval
    # Between the two counts over the sweep's trials; below zero where lowering one raised the other.
    correlation: float | None


@dataclass(frozen=True)
class Sensitivity:
    """How total error follows one parameter, with the other swept parameters allowed for."""

    parameter: str
    # The change in error for one unit more of the parameter, by least squares.
    slope: Interval
    lowest: float
    # Where the parameter takes few values: each with its change in error from the lowest.
    levels: list[tuple[float, Interval]]


@dataclass(frozen=True)
class Analysis:
    name: str
    split: str
    trial: int
    repeats: int
    pivots: list[Pivot]
    sensitivity: list[Sensitivity]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def analyze(result: SweepResult, number: int | None = None, split: str | None = None) -> Analysis:
    complete = [trial for trial in result.ranking if trial.state == "complete"]
    chosen = [trial for trial in complete if number in (None, trial.number)]
    if not chosen:
        raise InputError(f"{result.name} has no complete trial{'' if number is None else f' {number}'}.")
    split = split or ("validation" if result.has_validation else "train")
    if not chosen[0].confusion:
        raise InputError(f"{result.name} has no confusion matrices: its function returns no predictions.")
    if split not in chosen[0].confusion:
        raise InputError(f"{result.name} has no split {split!r}. {suggest(split, chosen[0].confusion)}")
    # A function may return predictions from some of its trials only.
    scored = [trial for trial in complete if split in trial.confusion]
    found = [_sensitivity(name, result.varied, scored, split) for name in result.varied]
    return Analysis(
        name=result.name,
        split=split,
        trial=chosen[0].number,
        repeats=result.repeats,
        pivots=_pivots(chosen[0], scored, split),
        sensitivity=[each for each in found if each],
    )


def _pivots(trial: Trial, trials: list[Trial], split: str) -> list[Pivot]:
    labels = trial.confusion[split]["labels"]
    counts = np.array([repeat["counts"][split] for repeat in trial.repeats])
    # A function's trials may have met different classes, and then their cells do not correspond.
    trials = [other for other in trials if other.is_comparable(trial, split)]
    found = []
    for i, j in pivots(counts.sum(0))[:_PIVOTS]:
        matrices = (other.confusion[split]["counts"] for other in trials)
        both = np.array([(matrix[i][j], matrix[j][i]) for matrix in matrices]).T
        varies = len(trials) >= _FEWEST_TRIALS_TO_CORRELATE and np.ptp(both, axis=1).all()
        correlation = float(np.corrcoef(both)[0, 1]) if varies else None
        found.append(
            Pivot(labels[i], labels[j], interval(counts[:, i, j]), interval(counts[:, j, i]), correlation)
        )
    return found


def _sensitivity(name: str, varied: list[str], trials: list[Trial], split: str) -> Sensitivity | None:
    """None for a parameter that is no number, or whose effect the trials cannot tell from the others'."""
    trials = [trial for trial in trials if name in trial.point]
    given = [trial.point[name] for trial in trials]
    if not _are_numbers(given) or len(set(given)) < 2:
        return None
    values, levels = np.array(given, dtype=np.float64), sorted(set(given))
    errors = np.array([[repeat["metrics"][f"{split}/error"] for repeat in trial.repeats] for trial in trials])
    others = [_columns([trial.point.get(other) for trial in trials]) for other in varied if other != name]
    slopes = effects(values[:, None], others, errors)
    if slopes is None:
        return None
    changes = effects(values[:, None] == levels[1:], others, errors) if len(levels) <= _MOST_LEVELS else None
    return Sensitivity(
        name, slopes[0], levels[0], list(zip(levels[1:], changes, strict=True)) if changes else []
    )


def _columns(values: list[Any]) -> np.ndarray:
    """A parameter as regressors: a column for each value that recurs, or a number as itself."""
    levels = np.unique([repr(value) for value in values], return_inverse=True)[1]
    if _are_numbers(values) and levels.max() + 1 > min(_MOST_LEVELS, len(values) / 2):
        return np.array(values, dtype=np.float64)[:, None]
    return levels[:, None] == np.arange(levels.max() + 1)


def _are_numbers(values: list[Any]) -> bool:
    return all(isinstance(value, int | float) for value in values)
