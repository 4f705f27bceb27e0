"""The figures that the papers report, read from a finished sweep."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from confshape.data.splits import Splits
from confshape.home import Home
from confshape.methods.confusion import mistakes
from confshape.methods.coupling import pairs
from confshape.methods.reading import pair_scores
from confshape.store.documents import DocumentStore
from confshape.store.result_store import ResultStore
from confshape.store.trial import Trial
from confshape.store.trial_log import TrialLog
from confshape.sweep.file.space import identity
from confshape.sweep.networks.candidates import Candidates, SetOutputs
from confshape.sweep.networks.definition import NetworkSweep
from confshape.sweep.networks.jobs import stored_pool
from confshape.sweep.networks.models import ALL, Pairwise
from confshape.sweep.running import continuation

# How many pools of half the size are drawn to give a selection its spread.
DRAWS = 20


class NoTrial(Exception):
    """The sweep has no complete trial with these parameters."""


@dataclass(frozen=True)
class Measured:
    """`value` is the mean of `runs` independent values. `spread` is a standard deviation, if there is one."""

    value: float
    spread: float | None
    runs: int
    decimals: int
    unit: str = ""

    @classmethod
    def of(cls, values: Sequence[float] | np.ndarray, decimals: int, unit: str = "") -> "Measured":
        spread = float(np.std(values, ddof=1)) if len(values) > 1 else None
        return cls(float(np.mean(values)), spread, len(values), decimals, unit)

    @classmethod
    def percent(cls, shares: Sequence[float] | np.ndarray) -> "Measured":
        return cls.of(100 * np.asarray(shares), 2, "%")

    @property
    def number(self) -> str:
        spread = "" if self.spread is None else f" ± {self.spread:.{self.decimals}f}"
        return f"{self.value:.{self.decimals}f}{spread}"

    def __str__(self) -> str:
        return f"{self.number} {self.unit}".rstrip()


class Sweep:
    """Keyword arguments choose among its trials. Classes are MNIST's digits, so each is its own index."""

    def __init__(self, home: Home, name: str) -> None:
        self._home, self._documents, self._trial_log = (
            home,
            DocumentStore(home),
            TrialLog.read_existing(home, name),
        )
        definition = continuation.stored_definition(self._trial_log)
        assert isinstance(definition, NetworkSweep)
        self._definition = definition
        self._selected: dict[str, Measured] = {}
        # Trials that an edited copy of the file has added are no part of the experiment.
        own = {identity(definition.parameters(point)) for point in definition.space.grid()}
        complete = [trial for trial in self._trial_log.trials.values() if trial.state == "complete"]
        self._trials = [trial for trial in complete if identity(trial.parameters) in own]

    @property
    def has_results(self) -> bool:
        return bool(self._trials)

    def values(self, parameter: str) -> list[Any]:
        return sorted({trial.parameters[parameter] for trial in self._trials})

    def error(self, split: str = "test", **where: Any) -> Measured:
        return Measured.percent(self._shares(split, None, None, where))

    def least_error(self) -> Measured:
        if not self._trials:
            raise NoTrial
        return least(self.error(**trial.point) for trial in self._trials)

    def accuracy(self, split: str = "test", actual: int | None = None, **where: Any) -> Measured:
        return Measured.of(1 - self._shares(split, actual, None, where), 3)

    def share(self, actual: int, predicted: int) -> Measured:
        return Measured.percent(self._shares("test", actual, predicted, {}))

    def errors(
        self,
        actual: int | None,
        predicted: int | None,
        split: str = "test",
        among: int | None = None,
        **where: Any,
    ) -> Measured:
        """The errors in a row, a column or a cell, scaled to a set of `among` samples if that is given."""
        counts = self._counts(split, where)
        scale = among / counts[0].sum() if among else 1
        return Measured.of([scale * mistakes(each, actual, predicted)[0] for each in counts], 0)

    def pair_error(self, pair: tuple[int, int], **where: Any) -> Measured:
        trial = self._trial(where)
        place = pairs(len(trial.confusion["test"]["labels"])).index(pair)
        models = [self._documents.get(repeat["model"]) for repeat in trial.repeats]
        return Measured.percent([model["pair_errors"][place] for model in models])

    def metric(self, name: str) -> Measured:
        return Measured.percent([repeat["metrics"][name] for repeat in self._trial({}).repeats])

    def pair_errors(self, split: str) -> np.ndarray:
        """Of every network in the pool on its own two classes, [sets, pairs]."""
        if split == "train":
            return self._candidates.train_error
        y, classes = self._splits.sets[split].y, len(self._splits.labels)
        return pair_scores(self._candidates.log_odds[split], y, classes)[0]

    def any_set(self) -> Measured:
        sets = range(len(self._candidates))
        return Measured.percent([self._coupled(self._candidates.take([n]), {}) for n in sets])

    def selected(self, **choice: Any) -> Measured:
        """The test error of a choice from the whole pool, with its spread over pools of half the size."""
        if (key := identity(choice)) not in self._selected:
            self._selected[key] = self._select(choice)
        return self._selected[key]

    def _select(self, choice: dict[str, Any]) -> Measured:
        pool, generator = self._candidates, np.random.default_rng(0)
        draws = [generator.permutation(len(pool))[: max(1, len(pool) // 2)] for _ in range(DRAWS)]
        halves = Measured.percent([self._coupled(pool.take(sorted(each)), choice) for each in draws])
        return Measured(100 * self._coupled(pool, choice), halves.spread, 1, 2, "%")

    def _coupled(self, candidates: Candidates, choice: dict[str, Any]) -> float:
        configuration = self._definition.resolver.resolve({"model": "pairwise"} | choice)
        model = Pairwise(candidates, self._splits, configuration)
        return float(np.mean(model.log_p(model.fit(ALL), "test").argmax(1) != self._splits.sets["test"].y))

    def _trial(self, where: dict[str, Any]) -> Trial:
        for trial in self._trials:
            if where.items() <= trial.parameters.items():
                return trial
        raise NoTrial

    def _counts(self, split: str, where: dict[str, Any]) -> np.ndarray:
        return np.array([repeat["counts"][split] for repeat in self._trial(where).repeats])

    def _shares(self, split: str, actual: int | None, predicted: int | None, where: Any) -> np.ndarray:
        errors, samples = np.transpose([mistakes(n, actual, predicted) for n in self._counts(split, where)])
        return errors / samples

    @cached_property
    def _splits(self) -> Splits:
        return continuation.stored_data(self._definition, self._trial_log, self._home)

    @cached_property
    def _candidates(self) -> Candidates:
        pool = stored_pool(self._documents, self._trial({}).repeats[0]["pool"])
        store = ResultStore.for_splits(self._home, self._splits)
        return Candidates.from_outputs(
            pool, [SetOutputs.load(network_set, store, is_pairwise=True) for network_set in pool.values()]
        )


def least(found: Iterable[Measured]) -> Measured:
    return min(found, key=lambda each: each.value)


def attempt(measure: Callable[[], Measured]) -> Measured | None:
    """None where the trial that it needs has failed, or was not reached in time."""
    try:
        return measure()
    except NoTrial:
        return None


def cell(measure: Callable[[], Measured]) -> str:
    found = attempt(measure)
    return found.number if found else "no result"
