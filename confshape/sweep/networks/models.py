"""One repeat's stored networks, read as a model that gives class probabilities."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from confshape.data.splits import Splits
from confshape.methods.combining import Combiner, fit_combiner, needs_fitting
from confshape.methods.oracle import oracle_errors
from confshape.methods.probabilities import log_softmax
from confshape.methods.reading import averaged, pair_scores
from confshape.methods.selection import CRITERIA, Evidence, select
from confshape.sweep.networks.candidates import Candidates, SetOutputs
from confshape.sweep.networks.configuration import Configuration

Rows = np.ndarray | slice
ALL = slice(None)


@dataclass(frozen=True)
class Fit:
    """What a model has settled on. The choice and the criterion's scores are [sets, places]."""

    choice: np.ndarray
    scores: np.ndarray
    combiner: Combiner | None


class Multiclass:
    is_fitted = False

    def __init__(self, outputs: SetOutputs) -> None:
        self._statistics = outputs.statistics[0]
        self._logits = outputs.scores

    def fit(self, rows: Rows) -> Fit:
        return Fit(np.ones((1, 1), dtype=bool), np.zeros((1, 1)), None)

    def log_p(self, fit: Fit, split: str, rows: Rows = ALL) -> np.ndarray:
        return log_softmax(self._logits[split][rows])

    def measure(self, fit: Fit) -> tuple[dict[str, float], dict[str, Any]]:
        return {"train/error": self._statistics.train_error, "train/loss": self._statistics.train_loss}, {}


class Pairwise:
    def __init__(self, candidates: Candidates, splits: Splits, configuration: Configuration) -> None:
        self._sets, self._classes, self._given = splits.sets, len(splits.labels), configuration
        self._candidates, self._log_odds = candidates, candidates.log_odds
        self._held_out = "validation" if "validation" in self._sets else "train"
        self._learns = needs_fitting(configuration.coupling, configuration.calibration)
        # Networks are chosen before a combiner can be fitted to them, so the choice uses a fixed coupling.
        fixed = "wu-lin-weng" if needs_fitting(configuration.coupling, "none") else configuration.coupling
        self._fixed = fit_combiner(fixed, "none", self._classes)

    @property
    def is_fitted(self) -> bool:
        """Whether the model learns anything from validation data."""
        chooses = len(self._candidates) > 1 and CRITERIA[self._given.selection].reads_validation
        return chooses or self._learns

    def fit(self, rows: Rows) -> Fit:
        """What these rows of the validation data lead to."""
        given, pool = self._given, self._candidates
        log_odds, y = self._log_odds[self._held_out][..., rows], self._sets[self._held_out].y[rows]
        stress = None if np.isnan(pool.stress_loss).any() else pool.stress_loss
        scores = pool.train_error, pool.train_loss, stress
        evidence = Evidence(
            self._classes, self._fixed.log_p, pool.weights, *scores, log_odds, y, pool.repeated
        )
        choice, found = select(given.selection, evidence, given.top_k, given.max_weights)
        if not self._learns:
            return Fit(choice, found, self._fixed)
        combiner = fit_combiner(
            given.coupling, given.calibration, self._classes, averaged(log_odds, choice), y
        )
        return Fit(choice, found, combiner)

    def log_p(self, fit: Fit, split: str, rows: Rows = ALL) -> np.ndarray:
        return (fit.combiner or self._fixed).log_p(averaged(self._log_odds[split], fit.choice)[rows])

    def measure(self, fit: Fit) -> tuple[dict[str, float], dict[str, Any]]:
        """The metrics that only a pairwise model has, and each pair's test error."""
        log_odds, y = self._log_odds["test"], self._sets["test"].y
        errors, _ = pair_scores(averaged(log_odds, fit.choice).T, y, self._classes)
        own = "train/error" if self._given.training.reading == "classes" else "train/pair_error"
        metrics = {own: self._candidates.train_error[fit.choice].mean(), "test/pair_error": errors.mean()}
        if len(log_odds) > 1 and self._given.training.reading == "pair":
            bound, split_half = oracle_errors(log_odds, y, self._classes, self._fixed.log_p)
            metrics |= {"oracle/bound": bound, "oracle/split_half": split_half}
        return {name: float(value) for name, value in metrics.items()}, {"pair_errors": errors.tolist()}
