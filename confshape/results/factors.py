"""A swept parameter as a few levels that group the trials, and how much of a metric it explains."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from confshape.results.formatting import parameter
from confshape.results.metrics import value_of
from confshape.store.trial import Trial

_MOST_LEVELS, _MOST_NAMES, _BINS = 13, 30, 6


@dataclass(frozen=True)
class Factor:
    name: str
    # Those that have the parameter, and each one's level under its number.
    trials: list[Trial]
    levels: dict[int, int]
    labels: list[str]
    # Where each level lies, if the parameter is a number.
    positions: list[float]

    @classmethod
    def of(cls, name: str, trials: Sequence[Trial]) -> "Factor":
        own = sorted((trial for trial in trials if name in trial.point), key=lambda trial: trial.number)
        given = [trial.point[name] for trial in own]
        if own and all(isinstance(value, int | float) and not isinstance(value, bool) for value in given):
            return cls._of_numbers(name, own)
        return cls._of_names(name, own)

    @classmethod
    def _of_names(cls, name: str, own: list[Trial]) -> "Factor":
        texts = {trial.number: parameter(trial.point[name]) for trial in own}
        labels = list(dict.fromkeys(texts.values()))[:_MOST_NAMES]
        levels = {number: labels.index(text) for number, text in texts.items() if text in labels}
        return cls(name, [trial for trial in own if trial.number in levels], levels, labels, [])

    @classmethod
    def _of_numbers(cls, name: str, own: list[Trial]) -> "Factor":
        """A number that takes many values, or a new one in each trial, is cut into equally full ranges."""
        values = np.array([trial.point[name] for trial in own], np.float64)
        distinct, levels = np.unique(values, return_inverse=True)
        is_scattered = len(distinct) == len(values) and any(len(trial.point) > 1 for trial in own)
        if len(distinct) > _MOST_LEVELS or (is_scattered and len(distinct) > 2):
            bins = min(_BINS, max(2, len(values) // 3))
            levels = levels * bins // len(distinct)
        groups = [values[levels == level] for level in range(levels.max() + 1)]
        ends = [dict.fromkeys(parameter(float(end)) for end in (each.min(), each.max())) for each in groups]
        return cls(
            name,
            own,
            dict(zip((trial.number for trial in own), levels.tolist(), strict=True)),
            [" to ".join(each) for each in ends],
            [float(np.median(each)) for each in groups],
        )

    def trials_at(self, level: int) -> list[Trial]:
        return [trial for trial in self.trials if self.levels[trial.number] == level]

    @staticmethod
    def summarize(trials: Sequence[Trial], metric: str) -> tuple[float, float | None]:
        """The trials' mean, and their pooled standard deviation over seeds if they have one."""
        variances = [trial.spread[metric] ** 2 for trial in trials if metric in trial.spread]
        mean = float(np.mean([value_of(trial, metric) for trial in trials]))
        return mean, float(np.sqrt(np.mean(variances))) if variances else None

    def importance(self, metric: str) -> float:
        """Epsilon squared: the share of variance between its levels, less what chance alone would give."""
        groups = [np.array([value_of(t, metric) for t in self.trials_at(k)]) for k in range(len(self.labels))]
        values = np.concatenate(groups)
        if len(values) <= len(groups) or not np.ptp(values):
            return 0.0
        within = sum(each.var() * len(each) for each in groups) / (len(values) - len(groups))
        return max(0.0, float(1 - within / values.var(ddof=1)))
