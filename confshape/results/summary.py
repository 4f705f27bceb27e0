"""A sweep's results: its trials, their ranking, and which of them may be called the best."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from confshape.errors import InputError, suggest
from confshape.results.formatting import count, metric_of, too_little_data
from confshape.results.metrics import Goal, lookup
from confshape.store.trial import Trial
from confshape.store.trial_log import TrialLog

if TYPE_CHECKING:
    import pandas

_TRIAL_KEYS = (
    *("number", "state", "run_id", "parameters", "point", "metrics", "spread", "confusion", "reason"),
    *("started", "ended"),
)


@dataclass(frozen=True, repr=False)
class SweepResult:
    name: str
    state: str
    goals: list[Goal]
    repeats: int
    # As in the sweep file: `actual`, `predicted` or both, and `max`.
    limits: list[dict[str, Any]]
    confidence: float | None
    has_validation: bool
    # In the order of their numbers.
    trials: list[Trial]

    @classmethod
    def from_trial_log(cls, trial_log: TrialLog) -> "SweepResult":
        """Return the results in `trial_log`. A finished sweep omits the trials that an edit dropped."""
        state = trial_log.state
        settings = trial_log.header.settings
        trials = [trial for trial in trial_log.list_trials() if trial.finished or state != "finished"]
        if state != "running":
            trials = [replace(t, state="interrupted") if t.state == "running" else t for t in trials]
        return cls(
            name=trial_log.header.name,
            state=state,
            goals=[Goal(name, direction) for name, direction in trial_log.header.goals],
            repeats=settings["repeats"],
            limits=settings["limits"],
            confidence=settings["confidence"],
            has_validation=bool(settings["function"]) or settings["data.validation"] > 0,
            trials=trials,
        )

    def __repr__(self) -> str:
        return f"<SweepResult {self.name!r}: {self.state}, {len(self.trials)} trials, best {self.best}>"

    @cached_property
    def ranking(self) -> list[Trial]:
        """Trials within the limits by their first metric, then the others by how far outside they are."""
        return sorted(self.trials, key=self._rank)

    @cached_property
    def pareto(self) -> list[int]:
        """With several metrics: the trials within the limits that no other beats on all of them."""
        if len(self.goals) == 1:
            return []
        numbers, front = [], np.empty((0, len(self.goals)))
        # In the ranking's order, a trial can only be beaten by one that came before it.
        for trial in filter(self._is_candidate, self.ranking):
            scores = np.array(self._scores(trial))
            if not ((front <= scores).all(1) & (front < scores).any(1)).any():
                numbers.append(trial.number)
                front = np.vstack([front, scores])
        return numbers

    @property
    def leader(self) -> Trial | None:
        """The top of the ranking. Certification data has no say in it, which keeps its bounds valid."""
        return self.ranking[0] if self.ranking and self._scores(self.ranking[0]) else None

    @cached_property
    def best(self) -> int | None:
        """The winner's number. No runner-up takes over from a leader whose certificate fails."""
        leader = self.leader
        if leader is None or len(self.goals) > 1 or not self._is_candidate(leader):
            return None
        return None if _uncertified(leader) else leader.number

    @property
    def heading(self) -> str:
        repeats = f", mean ± standard deviation over {self.repeats} repeats" if self.repeats > 1 else ""
        return f"{self.name}: {self.state}, {count(len(self.trials), 'trial')}{repeats}"

    @property
    def verdict(self) -> str:
        """The outcome in a sentence or two."""
        leader = self.leader
        if not any(trial.state == "complete" for trial in self.trials):
            return "No trial is complete."
        if leader is None:
            return "With no validation data, no trial can be named the best."
        for bound in self.bounds:
            if bound["samples"] < bound["needed"]:
                lack = too_little_data(bound, bound["samples"], bound["needed"])
                return f"{lack} No trial is named the best; trial {leader.number} comes nearest."
        if leader.breach:
            return (
                f"No trial meets the limits on validation data, with the margin that certifying them takes. "
                f"Trial {leader.number} comes nearest."
            )
        if len(self.goals) > 1:
            return (
                f"The Pareto front holds {count(len(self.pareto), 'trial')}; the choice among them is yours."
            )
        if failed := _uncertified(leader):
            where = f" in {failed} of {self.repeats} repeats" if self.repeats > 1 else ""
            return (
                f"Trial {leader.number} leads and is within the limits on validation data, but the "
                f"certification data does not confirm them{where}, so no trial is named the best. "
                "More held-out data (`data.validation`) or a stronger model would settle it."
            )
        name = self.goals[0].name
        value = metric_of(leader, name)
        sure = f" It meets the limits with {100 * self.confidence:g} % confidence." if self.confidence else ""
        so_far = "" if self.state == "finished" else " so far"
        return f"Trial {leader.number} is the best{so_far}: {name} {value}.{sure}"

    @property
    def bounds(self) -> list[dict[str, Any]]:
        """For each limit, what the certification data shows of the leader.

        That is of its first repeat, unless another's certificate fails.
        """
        if self.leader is None or not self.limits:
            return []
        met = [repeat["certificate"]["met"] for repeat in self.leader.repeats]
        which = {"trial": self.leader.number, "repeat": met.index(all(met))}
        return [bound | which for bound in self.bounds_of(self.leader.repeats[which["repeat"]])]

    def bounds_of(self, repeat: dict[str, Any]) -> list[dict[str, Any]]:
        found = repeat["certificate"]
        return [
            limit
            | {"bound": found["bounds"][index]}
            | {key: found[key][index] for key in ("errors", "samples", "needed")}
            for index, limit in enumerate(self.limits)
        ]

    @property
    def varied(self) -> list[str]:
        return list(dict.fromkeys(name for trial in reversed(self.trials) for name in trial.point))

    def trial(self, number: int) -> Trial:
        return {trial.number: trial for trial in self.trials}[number]

    def find(self, name: int | str) -> Trial:
        """The trial with this number or MLflow run."""
        for trial in self.trials:
            if str(name) in (str(trial.number), trial.run_id):
                return trial
        hint = suggest(str(name), (str(trial.number) for trial in self.trials))
        raise InputError(f"{self.name} has no trial or MLflow run {name}. {hint}")

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each trial, best first: its state, swept values, metrics and their spread (`/sd`)."""
        import pandas

        rows = [
            {"state": trial.state, **trial.point, **trial.metrics, "run_id": trial.run_id}
            | {f"{name}/sd": value for name, value in trial.spread.items()}
            for trial in self.ranking
        ]
        return pandas.DataFrame(rows, pandas.Index([trial.number for trial in self.ranking], name="trial"))

    def overview(self, planned: int) -> dict[str, Any]:
        """One row of the list of sweeps."""
        states = Counter(trial.state for trial in self.trials)
        name, best = self.goals[0].name, None if self.best is None else self.trial(self.best)
        return {
            "name": self.name,
            "state": self.state,
            "trials": len(self.trials) if self.state == "finished" else max(planned, len(self.trials)),
            "complete": states["complete"],
            "failed": states["failed"],
            "pruned": states["pruned"],
            "best": self.best,
            "metric": name,
            "value": best and lookup(best.metrics, best.confusion, name),
        }

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "state": self.state,
            "best": self.best,
            "verdict": self.verdict,
            "metric": [{"name": goal.name, "goal": goal.goal} for goal in self.goals],
            "repeats": self.repeats,
            "ranking": [trial.number for trial in self.ranking],
            "pareto": self.pareto,
            "limits": self.bounds or self.limits,
            "confidence": self.confidence,
            "trials": [{key: getattr(trial, key) for key in _TRIAL_KEYS} for trial in self.trials],
        }

    def _scores(self, trial: Trial) -> list[float]:
        """Empty for a trial that cannot be ranked."""
        if trial.state != "complete" or not self.has_validation:
            return []
        scores = [score for goal in self.goals if (score := goal.score(trial)) is not None]
        return scores if len(scores) == len(self.goals) else []

    def _is_candidate(self, trial: Trial) -> bool:
        return bool(self._scores(trial)) and not trial.breach

    def _rank(self, trial: Trial) -> tuple[Any, ...]:
        scores = self._scores(trial)
        # Error rates often tie, and the loss still tells the trials apart.
        ties = [trial.metrics.get(name, 0) for name in ("validation/error", "validation/loss")]
        return (
            not scores,
            trial.state != "complete",
            trial.breach,
            scores,
            ties,
            -len(trial.rungs),
            trial.number,
        )


def _uncertified(trial: Trial) -> int:
    """How many of its repeats have a certificate that fails."""
    return sum(not repeat["certificate"]["met"] for repeat in trial.repeats if repeat["certificate"])
