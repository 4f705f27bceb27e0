"""Successive halving: at each rung, only the best fraction of the trials trains on."""

import math
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from confshape.results.formatting import count
from confshape.results.metrics import Goal
from confshape.store.trial import Trial
from confshape.sweep.running.plans import mean_curves

type Decision = Literal["promote", "prune", "wait"]
type _Score = tuple[float, ...]


@dataclass(frozen=True)
class Halving:
    min_epochs: int
    eta: int
    # The curve that ranks the trials, then any that break ties.
    by: tuple[Goal, ...]
    # Each kind of trial has a ranking of its own.
    kind: Callable[[Trial], Hashable] = lambda trial: None

    def get_next_rung(self, epoch: int) -> int:
        rung = self.min_epochs
        while rung <= epoch:
            rung *= self.eta
        return rung

    def get_pruned_fields(self, curves: Sequence[Mapping[str, Sequence[float]]], rung: int) -> dict[str, Any]:
        """Return the fields of a trial that is stopped at `rung`, from the `curves` of its tasks."""
        truncated = [{name: curve[:rung] for name, curve in task_curves.items()} for task_curves in curves]
        score = [goal.sign * float(np.mean([task[goal.name][-1] for task in truncated])) for goal in self.by]
        if not np.isfinite(score).all():
            return {"state": "failed", "reason": f"Its validation scores were not finite after epoch {rung}."}
        reason = f"Stopped early, after {count(rung, 'epoch')}."
        return {
            "state": "pruned",
            "reason": reason,
            "rungs": {str(rung): score},
            "curves": mean_curves(truncated),
        }

    def estimate_mean_epochs(self, epochs: int) -> float:
        """The mean length of training, over trials that would otherwise train for `epochs`."""
        total = 0.0
        surviving_fraction = 1.0
        trained_epochs = 0
        while trained_epochs < epochs:
            rung = min(self.get_next_rung(trained_epochs), epochs)
            total += surviving_fraction * (rung - trained_epochs)
            surviving_fraction /= self.eta
            trained_epochs = rung
        return total


class RungRanking:
    """The scores of all trials that have reached each rung, in this run or an earlier one.

    Trials that share their networks have equal scores. They count once, and get the same decision.

    Args:
        halving: The rungs, and the fraction that is promoted.
        list_trials: Returns the recorded trials. It is called once per rung.
        remembers_decisions: Whether a trial that arrives later with an equal score gets the same decision.
    """

    def __init__(
        self, halving: Halving, list_trials: Callable[[], Iterable[Trial]], remembers_decisions: bool
    ) -> None:
        self._halving = halving
        self._list_trials = list_trials
        self._remembers_decisions = remembers_decisions
        # By rung, and then by kind of trial: the distinct scores in ascending order.
        self._scores: dict[int, dict[Hashable, list[_Score]]] = {}
        self._decisions: dict[tuple[int, Hashable, _Score], Decision] = {}

    def add_trials(self, rung: int, trials: Sequence[Trial], scores: Mapping[int, Sequence[float]]) -> None:
        """Add `trials`, which have reached `rung`, with their `scores` by trial number. Lower is better."""
        if rung not in self._scores:
            self._scores[rung] = {}
            for trial in self._list_trials():
                if score := trial.rungs.get(str(rung)) or self._get_score_from_curves(trial, rung):
                    self._add_score(rung, trial, score)
        for trial in trials:
            self._add_score(rung, trial, scores[trial.number])

    def decide_promotion(
        self, rung: int, trial: Trial, score: Sequence[float], is_awaiting_others: bool
    ) -> Decision:
        """Promote an added `trial` if it is in the best `1/eta` of `rung`, rounded up.

        Args:
            rung: The epoch that `trial` has reached.
            trial: The trial.
            score: Its score.
            is_awaiting_others: Whether other trials are training to `rung`. A trial that only the rounding
                would promote, such as the first to arrive, then waits for them.
        """
        kind = self._halving.kind(trial)
        decision_key = rung, kind, tuple(score)
        if decision_key in self._decisions:
            return self._decisions[decision_key]
        ranked_scores = self._scores[rung][kind]
        rank = bisect_left(ranked_scores, tuple(score))
        quota = len(ranked_scores) / self._halving.eta
        if is_awaiting_others and math.floor(quota) <= rank < quota:
            return "wait"
        decision: Decision = "promote" if rank < quota else "prune"
        if self._remembers_decisions:
            self._decisions[decision_key] = decision
        return decision

    def _add_score(self, rung: int, trial: Trial, score: Sequence[float]) -> None:
        ranked_scores = self._scores[rung].setdefault(self._halving.kind(trial), [])
        index = bisect_left(ranked_scores, tuple(score))
        if ranked_scores[index : index + 1] != [tuple(score)]:
            ranked_scores.insert(index, tuple(score))

    def _get_score_from_curves(self, trial: Trial, rung: int) -> list[float]:
        """Return the score of a trial that was complete before the sweep had this rung."""
        goals = self._halving.by
        curves = {name.replace("/pair_", "/"): curve for name, curve in trial.curves.items()} | trial.curves
        if trial.state != "complete" or any(len(curves.get(goal.name, ())) <= rung for goal in goals):
            return []
        return [goal.sign * curves[goal.name][rung - 1] for goal in goals]
