"""Optuna chooses the points. Its study lives in memory, and is rebuilt from the trial records."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import TrialState

from confshape.store.trial import Trial
from confshape.sweep.file.definition import Definition
from confshape.sweep.file.dimensions import Choice, Range
from confshape.sweep.file.space import Point, identity
from confshape.sweep.networks.jobs import derive_seed
from confshape.sweep.running.continuation import differences

# After this many proposals that were all tried before, TPE gives way to random draws.
_TPE_ATTEMPTS = 3
_RANDOM_ATTEMPTS = 50
_EMPTY_TRIAL = optuna.create_trial(state=TrialState.RUNNING)


@dataclass(frozen=True)
class _Axis:
    """A dimension as Optuna sees it. Choices and steps travel as indices, so any value works, exactly."""

    dimension: Choice | Range

    @property
    def distribution(self) -> BaseDistribution:
        dimension = self.dimension
        if isinstance(dimension, Choice):
            return CategoricalDistribution(range(len(dimension.values)))
        if dimension.log and isinstance(dimension.low, int):
            return IntDistribution(dimension.low, int(dimension.high), log=True)
        if dimension.step is None:
            return FloatDistribution(dimension.low, dimension.high, log=dimension.log)
        return IntDistribution(0, int(dimension.size) - 1)

    def decode(self, code: Any) -> Any:
        dimension = self.dimension
        if isinstance(dimension, Choice):
            return dimension.values[code]
        return code if dimension.log or dimension.step is None else dimension.at(code)

    def encode(self, value: Any) -> Any:
        """Raises ValueError for a value outside the dimension."""
        dimension = self.dimension
        if isinstance(dimension, Choice):
            return [identity(choice) for choice in dimension.values].index(identity(value))
        if not (isinstance(value, int | float) and dimension.low <= value <= dimension.high):
            raise ValueError(value)
        if dimension.log or dimension.step is None:
            return value
        index = round((value - dimension.low) / dimension.step)
        if dimension.at(index) != value:
            raise ValueError(value)
        return index


class Search:
    """Proposes each point once. A grid or random search depends only on the sweep file.

    Args:
        definition: The sweep.
        trials: The recorded trials of earlier runs.
        uses_waves: Whether points are proposed in waves. TPE then avoids the points of open trials. An
            asynchronous search finds better values without that (see `benchmarks.search`).

    Attributes:
        finished_count: How many of the sweep's trials the earlier runs finished.
        unfinished_points: The points of their other trials, by trial number.
    """

    def __init__(self, definition: Definition, trials: Sequence[Trial], uses_waves: bool = False) -> None:
        space = definition.space
        self._definition = definition
        self._spec = definition.spec
        self._uses_waves = uses_waves
        self._axes = dict(zip(space.names, map(_Axis, space.dimensions.values()), strict=True))
        self._distributions = {name: axis.distribution for name, axis in self._axes.items()}
        # Only a bayes search adds trials to its study, because a study keeps them all in memory.
        self._open_trials: dict[int, optuna.Trial] = {}
        self._seen_points: set[str] = set()
        self._grid = space.grid() if space.size < math.inf else iter(())
        self._next_number = max((trial.number for trial in trials), default=-1) + 1
        self.finished_count = 0
        self.unfinished_points: dict[int, Point] = {}
        with _silence_optuna():
            self._study = optuna.create_study(directions=["minimize"] * len(definition.goals))
            for trial in sorted(trials, key=lambda trial: not trial.finished):
                self._restore_trial(trial)

    @property
    def remaining_count(self) -> int:
        """The number of points left to propose. Trials outside an edited space do not count."""
        return max(0, self._definition.trials - len(self._seen_points))

    def ask(self, max_count: int) -> dict[int, Point]:
        """Return up to `max_count` new points, by trial number."""
        points = {}
        with _silence_optuna():
            for _ in range(min(max_count, self.remaining_count)):
                number = self._next_number
                points[number] = self._propose_point(number)
                self._register_point(number, points[number])
                self._next_number += 1
        return points

    def tell(self, trial: Trial) -> None:
        """Report the end of `trial`, whatever its state."""
        optuna_trial = self._open_trials.pop(trial.number, None)
        if optuna_trial is None:
            return
        scores = [score for goal in self._definition.goals if (score := goal.score(trial)) is not None]
        with _silence_optuna():
            if trial.state == "pruned":
                # TPE ranks pruned trials by their last rung, and then by their score there.
                rung = max(trial.rungs, key=int)
                optuna_trial.report(trial.rungs[rung][0], int(rung))
                self._study.tell(optuna_trial, state=TrialState.PRUNED)
            elif trial.state == "failed":
                # TPE ignores failed trials, and would keep proposing their region. It ranks a pruned trial
                # without a score below all others, which needs no made-up value on the metric's scale.
                for index in range(len(self._spec.limits)):
                    optuna_trial.set_constraint(f"limit {index}", math.inf)
                self._study.tell(optuna_trial, state=TrialState.PRUNED)
            elif trial.state == "complete" and len(scores) == len(self._definition.goals):
                for index, excess in enumerate(trial.excess):
                    optuna_trial.set_constraint(f"limit {index}", excess)
                self._study.tell(optuna_trial, scores)
            else:
                # A lost worker says nothing about the point.
                self._study.tell(optuna_trial, state=TrialState.FAIL)

    def _restore_trial(self, trial: Trial) -> None:
        point = self._definition.space.locate(trial.parameters, trial.point)
        if identity(point) in self._seen_points or not (trial.finished or self.remaining_count):
            return
        if trial.parameters and differences(self._definition, trial) != []:
            return
        try:
            self._register_point(trial.number, point)
        except ValueError:
            return
        if trial.finished:
            self.tell(trial)
            self.finished_count += 1
        else:
            self.unfinished_points[trial.number] = point

    def _register_point(self, number: int, point: Point) -> None:
        codes = {name: self._axes[name].encode(value) for name, value in point.items()}
        self._seen_points.add(identity(point))
        if self._spec.method == "bayes":
            self._study.enqueue_trial(codes)
            self._open_trials[number] = self._study.ask({name: self._distributions[name] for name in point})

    def _propose_point(self, number: int) -> Point:
        for attempt in count():
            is_exhausted = attempt >= _RANDOM_ATTEMPTS and self._definition.space.size < math.inf
            if self._spec.method == "grid" or is_exhausted:
                point = next(self._grid)
            else:
                # A seed per trial makes a resumed search draw what an uninterrupted one would have.
                seed = derive_seed(self._spec.seed, "search", number, attempt) % 2**32
                uses_tpe = self._spec.method == "bayes" and attempt < _TPE_ATTEMPTS
                codes = self._sample_with_tpe(seed) if uses_tpe else self._sample_uniformly(seed)
                values = {name: self._axes[name].decode(code) for name, code in codes.items()}
                point = self._definition.space.prune(values)
            if identity(point) not in self._seen_points:
                break
        return point

    def _sample_with_tpe(self, seed: int) -> dict[str, Any]:
        self._study.sampler = TPESampler(
            seed=seed, multivariate=True, n_startup_trials=8, constant_liar=self._uses_waves
        )
        draft = self._study.ask(self._distributions)
        self._study.tell(draft, state=TrialState.FAIL)
        return draft.params

    def _sample_uniformly(self, seed: int) -> dict[str, Any]:
        """Return what `Study.ask` would draw with this sampler, without adding a trial to the study."""
        sampler = RandomSampler(seed)
        return {
            name: _get_only_value(distribution)
            if distribution.single()
            else sampler.sample_independent(self._study, _EMPTY_TRIAL, name, distribution)
            for name, distribution in self._distributions.items()
        }


def _get_only_value(distribution: BaseDistribution) -> Any:
    return distribution.low if isinstance(distribution, FloatDistribution | IntDistribution) else 0


@contextmanager
def _silence_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)
