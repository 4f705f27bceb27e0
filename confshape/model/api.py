"""The Python twins of the commands that use an exported model. Importing this loads nothing heavy."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from confshape.model.classifier import Among, Classifier

Folder = str | PathLike[str]


def load(folder: Folder) -> Classifier:
    """The model that `pick` exported to this folder, with `predict`, `predict_proba` and `classes_`."""
    from confshape.model.classifier import load

    return load(folder)


def evaluate(
    model: Classifier | Folder, data: Any, *, pixel_max: float | None = None, home: Folder | None = None
) -> dict[str, Any]:
    """The confusion matrix on labelled data: `labels`, `counts` [actual][predicted] and `error`.

    `data` is anything that a sweep can train on, a data frame with a column of classes, or a pair `(x, y)`.
    """
    from confshape.home import Home

    return _loaded(model).evaluate(data, downloads=Home.find(home).downloads, pixel_max=pixel_max)


def predict(
    model: Classifier | Folder, inputs: Any, *, among: Among = None, pixel_max: float | None = None
) -> dict[str, Any]:
    """The model's `labels`, its `rule` in words, and `predictions`: `input`, `label`, `probabilities`."""
    classifier = _loaded(model)
    prepared, classes = classifier.prepare(inputs, pixel_max=pixel_max), classifier.classes_.tolist()
    labels, probabilities = classifier.classify(prepared, among=among)
    predictions = [
        {"input": name, "label": label, "probabilities": dict(zip(classes, row, strict=True))}
        for name, label, row in zip(prepared.names, labels.tolist(), probabilities.tolist(), strict=True)
    ]
    return {"labels": classes, "rule": classifier.describe_rule(), "predictions": predictions}


def _loaded(model: Classifier | Folder) -> Classifier:
    return load(model) if isinstance(model, str | PathLike) else model
