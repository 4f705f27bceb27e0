"""All that the report and MLflow's summary run are made from, and the advice that both open with."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from confshape.results import formatting
from confshape.results.pick import Pick
from confshape.results.samples import Mistakes, Samples
from confshape.results.summary import SweepResult
from confshape.store.trial import Trial

_CELLS_NAMED = 3


@dataclass(frozen=True)
class Findings:
    result: SweepResult
    # Of the featured trial, if it has a model whose files are at hand.
    pick: Pick | None = None
    samples: Samples | None = None
    # A trial's mistakes on each split.
    mistakes: Callable[[Trial], dict[str, Mistakes]] = lambda trial: {}

    @cached_property
    def complete(self) -> list[Trial]:
        return [trial for trial in self.result.ranking if trial.state == "complete"]

    @property
    def featured(self) -> Trial | None:
        return self.complete[0] if self.complete else None

    @property
    def rival(self) -> Trial | None:
        return self.complete[1] if len(self.complete) > 1 else None

    @property
    def split(self) -> str | None:
        return self.featured.main_split if self.featured else None

    @property
    def headline(self) -> str:
        result = self.result
        if result.best is not None:
            return f"Take trial {result.best}" if result.state == "finished" else f"Trial {result.best} leads"
        if result.pareto:
            return f"Choose from the {formatting.count(len(result.pareto), 'trial')} on the Pareto front"
        return "No trial is named the best"

    @property
    def command(self) -> str | None:
        """What exports the featured model. Where it is not the best, the choice is the user's."""
        if self.pick is None:
            return None
        trial = "" if self.result.best is not None else " --trial N"
        return f"confshape pick {shlex.quote(self.result.name)}{trial} --out model"

    @property
    def advice(self) -> list[tuple[str, str]]:
        """Short answers, each under its question."""
        trial, lead = self.featured, self.pick.lead if self.pick else None
        found = [("Result", self.result.verdict)]
        if trial is None:
            return found
        own = "Its" if self.result.best is not None else f"Trial {trial.number}'s"
        errors = (f"{split} {formatting.metric_of(trial, f'{split}/error')}" for split in trial.confusion)
        found += [
            (f"{own} settings", formatting.point(trial)),
            (f"{own} error", ", ".join(errors)),
            (f"{own} worst confusions", self._confusions(trial)),
        ]
        if lead and self.result.best is not None:
            is_real = lead.comparison.is_real and lead.comparison.only_first < lead.comparison.only_second
            found.append(("Is the lead real?", f"{'Yes' if is_real else 'Not shown'}. {lead.describe()}"))
        found += [
            (
                f"Limit: {formatting.limit(bound)}",
                f"Upper bound {formatting.metric('', bound['bound'])} against {100 * bound['max']:g} % "
                f"({bound['errors']:,} of {bound['samples']:,} certification samples).",
            )
            for bound in self.result.bounds
        ]
        found.append(("What the limits cost", formatting.cost_of_limits(trial.metrics, self.result.limits)))
        return [(question, answer) for question, answer in found if answer]

    def _confusions(self, trial: Trial) -> str:
        if self.split is None:
            return ""
        matrix = trial.confusion[self.split]
        labels, counts = matrix["labels"], np.array(matrix["counts"])
        errors = counts - np.diag(counts.diagonal())
        worst = np.unravel_index(np.argsort(-errors, None, "stable")[:_CELLS_NAMED], errors.shape)
        cells = [
            f"{labels[i]} called {labels[j]} ({formatting.metric('', errors[i, j] / counts[i].sum())})"
            for i, j in zip(*worst, strict=True)
            if errors[i, j]
        ]
        return f"{', '.join(cells) or 'None'}, on {self.split} data."
