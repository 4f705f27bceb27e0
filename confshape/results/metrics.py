"""The names of metrics, and how those that come from a confusion matrix are read from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from confshape.methods.confusion import mistakes
from confshape.store.trial import Matrix, Trial


def rate_name(actual: str | None, predicted: str | None) -> str:
    """The name, after `<split>/`, of the rate of errors in a row, a column or a cell."""
    if actual is not None and predicted is not None:
        return f"cell/{actual}/{predicted}"
    if actual is not None:
        return f"type_1/{actual}"
    return "error" if predicted is None else f"type_2/{predicted}"


def class_rate_names(labels: Sequence[str]) -> list[str]:
    return [*(rate_name(label, None) for label in labels), *(rate_name(None, label) for label in labels)]


def limit_name(limit: dict[str, Any]) -> str:
    return rate_name(limit.get("actual"), limit.get("predicted"))


def traded_rates(limits: Sequence[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """By name: each limited part of the matrix, the part that grows as it shrinks, and the whole."""
    mirrored = [{"actual": each.get("predicted"), "predicted": each.get("actual")} for each in limits]
    return {limit_name(part): part for part in (*limits, *mirrored, {})}


@lru_cache(maxsize=8)
def rate_parts(labels: tuple[str, ...]) -> dict[str, tuple[int | None, int | None]]:
    """Each rate's row and column. Names are never parsed, because a class may hold a slash."""
    named: list[tuple[int | None, str | None]] = [(None, None), *enumerate(labels)]
    return {rate_name(actual, predicted): (i, j) for i, actual in named for j, predicted in named}


def rates(matrix: Matrix, names: Sequence[str]) -> dict[str, float]:
    """The named rates. One that no sample bears on is left out."""
    counts, parts = np.asarray(matrix["counts"]), rate_parts(tuple(matrix["labels"]))
    tallies = {name: mistakes(counts, *parts[name]) for name in names if name in parts}
    return {name: errors / samples for name, (errors, samples) in tallies.items() if samples}


def split_rates(confusion: dict[str, Matrix], names: Sequence[str]) -> dict[str, float]:
    """The named rates of each split, as metrics."""
    found = {split: rates(matrix, names) for split, matrix in confusion.items()}
    return {f"{split}/{name}": value for split, each in found.items() for name, value in each.items()}


def lookup(metrics: dict[str, float], confusion: dict[str, Matrix], name: str) -> float | None:
    """A recorded metric, or else any rate that the matrices give."""
    if name in metrics:
        return metrics[name]
    split, _, rate = name.partition("/")
    return rates(confusion[split], [rate]).get(rate) if split in confusion else None


def value_of(trial: Trial, name: str) -> float:
    """NaN for a metric that the trial lacks."""
    found = lookup(trial.metrics, trial.confusion, name)
    return math.nan if found is None else found


def is_known(trial: Trial, name: str) -> bool:
    return math.isfinite(value_of(trial, name))


def over_repeats(repeats: Sequence[dict[str, float]]) -> dict[str, dict[str, float]]:
    """A trial's `metrics` and `spread`, for the metrics that all its repeats have."""
    values = {
        name: [each[name] for each in repeats] for name in repeats[0] if all(name in r for r in repeats)
    }
    return {
        # Equal values, such as the count of weights, stay exactly what they are.
        "metrics": {
            name: each[0] if len(set(each)) == 1 else float(np.mean(each)) for name, each in values.items()
        },
        "spread": {name: float(np.std(each, ddof=1)) for name, each in values.items() if len(each) > 1},
    }


@dataclass(frozen=True)
class Goal:
    """A metric that a sweep is aimed at."""

    name: str
    goal: str

    @property
    def sign(self) -> int:
        return -1 if self.goal == "maximize" else 1

    def score(self, trial: Trial) -> float | None:
        """Lower is better."""
        value = lookup(trial.metrics, trial.confusion, self.name)
        return None if value is None else self.sign * value
