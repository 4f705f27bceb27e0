"""A finished model, with the methods that scikit-learn's classifiers have."""

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from confshape.data.inputs import Inputs, Reader
from confshape.data.names import class_places
from confshape.data.preprocessing import Preprocessing
from confshape.data.scored import scored_set
from confshape.errors import InputError
from confshape.home import Home
from confshape.methods.calibration import Calibration
from confshape.methods.confusion import confusion_counts
from confshape.methods.decision import Rule
from confshape.methods.probabilities import log_softmax
from confshape.model.description import check, preprocessing_of
from confshape.model.folder import read
from confshape.model.parts import Parts
from confshape.model.scoring import Scorer

Among = Iterable[str | int] | None


class Classifier:
    """Reads arrays, tensors, data frames, Pillow images, files and folders, or lists of them.

    `among` restricts a decision to the classes that it names. `pixel_max` is the value of a full pixel in
    arrays; it is needed only where their values leave that unclear.
    """

    def __init__(self, parts: Parts) -> None:
        check(parts)
        self.parts = parts
        self.classes_ = np.array(parts.labels)
        self.preprocessing = preprocessing_of(parts)

    def __repr__(self) -> str:
        networks = len(self.parts.networks)
        kind = "multiclass" if self.parts.combiner is None else f"pairwise, networks={networks}"
        return f"Classifier({kind}, classes={len(self.classes_)}, data={self.preprocessing.data!r})"

    @property
    def provenance(self) -> dict[str, Any]:
        """The sweep, trial, parameters and metrics that the model came from."""
        return self.parts.provenance

    @property
    def picks_likeliest(self) -> bool:
        """Whether `predict` always names the class with the largest probability."""
        rule = self.parts.rule
        offsets_are_equal = rule.offsets is not None and len(set(rule.offsets)) == 1
        return offsets_are_equal and rule.calibration == Calibration.identity(len(self.classes_))

    def describe_rule(self) -> str:
        """How `predict` decides, in words."""
        if self.picks_likeliest:
            return "The model names the class with the largest probability."
        offsets = self.parts.rule.offsets
        how = "names the class of least expected cost"
        if offsets is not None:
            added = [
                f"{n:+.3g} for {label}" for label, n in zip(self.parts.labels, offsets, strict=True) if n
            ]
            how = f"adds offsets to its uncalibrated log-probabilities ({', '.join(added) or 'all 0'})"
        return f"The model {how}, so its choice may not have the largest probability."

    def predict(self, x: Any, *, among: Among = None, pixel_max: float | None = None) -> np.ndarray:
        """Each sample's label."""
        return self.classify(x, among=among, pixel_max=pixel_max)[0]

    def predict_proba(self, x: Any, *, among: Among = None, pixel_max: float | None = None) -> np.ndarray:
        """[samples, classes], in the order of `classes_`. Classes outside `among` get 0."""
        return self.classify(x, among=among, pixel_max=pixel_max)[1]

    def classify(
        self, x: Any, *, among: Among = None, pixel_max: float | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """What `predict` and `predict_proba` give, from one pass through the networks."""
        allowed = self._allowed(among)
        decisions, probabilities = self._decide(self.prepare(x, pixel_max=pixel_max).x, allowed)
        return self.classes_[decisions], probabilities

    def prepare(self, x: Any, *, pixel_max: float | None = None) -> Inputs:
        """The samples as the networks see them (`.x`), and where each came from (`.names`)."""
        return Reader(self._reading(pixel_max)).read(x)

    def evaluate(
        self, data: Any, *, downloads: Path | None = None, pixel_max: float | None = None
    ) -> dict[str, Any]:
        """`labels`, `counts` [actual][predicted] and `error`.

        `data` is anything that a sweep can train on, a data frame with a column of classes, or a pair
        `(x, y)`. Built-in sets are fetched into `downloads`, by default the home's.
        """
        labels = self.parts.labels
        scored = scored_set(data, labels, self._reading(pixel_max), downloads or Home.find().downloads)
        counts = confusion_counts(scored.y, self._decide(scored.x, None)[0], len(labels))
        error = int(counts.sum() - counts.trace()) / len(scored)
        return {"labels": list(labels), "counts": counts.tolist(), "error": error}

    def __getstate__(self) -> dict[str, Any]:
        """Omit the stacked weights, which the next prediction rebuilds from `parts`."""
        return {name: value for name, value in vars(self).items() if name != "_scorer"}

    @cached_property
    def _scorer(self) -> Scorer:
        # Creating it may import PyTorch, which takes seconds, so bad input is refused first.
        return Scorer(self.parts)

    def _reading(self, pixel_max: float | None) -> Preprocessing:
        if pixel_max is None:
            return self.preprocessing
        return replace(self.preprocessing, options=replace(self.preprocessing.options, pixel_max=pixel_max))

    def _allowed(self, among: Among) -> np.ndarray | None:
        if among is None:
            return None
        names = [among] if isinstance(among, str | int) else list(among)
        places = np.unique(class_places(names, self.parts.labels, "among"))
        if len(places) < 2:
            raise InputError(f"among must list at least two different classes; got {names}.")
        return places if len(places) < len(self.classes_) else None

    def _decide(self, x: np.ndarray, allowed: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        rule, done = self.parts.rule, 0
        decisions, probabilities = np.empty(len(x), np.int64), np.zeros((len(x), len(self.classes_)))
        for log_p in self._scorer.iterate_log_probabilities(x):
            rows = slice(done, done + len(log_p))
            done = rows.stop
            if allowed is None:
                decisions[rows], probabilities[rows] = rule.decide(log_p), rule.probabilities(log_p)
            else:
                decisions[rows], probabilities[rows, allowed] = _decide_among(rule, log_p, allowed)
        return decisions, probabilities


def _decide_among(rule: Rule, log_p: np.ndarray, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rule's classes, and the probabilities of the `allowed` ones, given that it is one of those."""
    p = np.exp(log_softmax(rule.calibration.scores(log_p)[allowed].T))
    if rule.costs is None:
        return allowed[(log_p + rule.offsets)[:, allowed].argmax(1)], p
    return allowed[(p @ np.array(rule.costs)[np.ix_(allowed, allowed)]).argmin(1)], p


def load(folder: str | os.PathLike[str]) -> Classifier:
    """The model that `confshape pick` exported to this folder."""
    return Classifier(read(folder))
