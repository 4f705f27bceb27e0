"""Reading what the user's function returns or yields: metrics and, optionally, predictions."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from confshape.data.dataset import Dataset
from confshape.errors import InputError, suggest
from confshape.methods.confusion import confusion_counts
from confshape.results.metrics import rate_name, rates
from confshape.store.trial import Matrix

MAX_CLASSES = 1000


def read(result: Any, goal: str, data: Mapping[str, Dataset]) -> tuple[dict[str, float], dict[str, Matrix]]:
    """Its metrics, with those that follow from its predictions, and its confusion matrices."""
    given = dict(result) if isinstance(result, Mapping) else {goal: result}
    predictions = given.pop("predictions", {})
    if not isinstance(predictions, Mapping):
        raise InputError("`predictions` must map each split's name to its predictions.")
    confusion = {str(split): _matrix(str(split), each, data) for split, each in predictions.items()}
    metrics = {
        f"{split}/{name}": value for split in confusion for name, value in _rates(confusion[split]).items()
    }
    return metrics | {str(name): _number(name, value) for name, value in given.items()}, confusion


def _rates(matrix: Matrix) -> dict[str, float]:
    names = [rate_name(*part) for label in matrix["labels"] for part in ((label, None), (None, label))]
    found = rates(matrix, ["error", *names])
    return found | {"accuracy": 1 - found["error"]}


def _number(name: Any, value: Any) -> float:
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(value, Real):
        raise InputError(f"The metric {name} must be a number, not {type(value).__name__}.")
    return float(value)


def _matrix(split: str, given: Any, data: Mapping[str, Dataset]) -> Matrix:
    if not isinstance(given, tuple):
        if split not in data:
            hint = (
                suggest(split, data) if data else "Give a pair (actual, predicted), or `data` in the sweep."
            )
            raise InputError(f"The actual classes of {split!r} are unknown. {hint}")
        given = data[split].y, given
    if len(given) != 2:
        raise InputError(f"The predictions for {split} must be a pair (actual, predicted).")
    known = next((each.labels for each in data.values()), None)
    actual = _classes(given[0], None)
    predicted = _classes(given[1], np.unique(actual) if known is None else np.arange(len(known)))
    if len(actual) != len(predicted) or not len(actual):
        raise InputError(f"{split} has {len(actual):,} samples, and {len(predicted):,} predictions.")
    if known is None:
        if (actual.dtype.kind in "OUS") != (predicted.dtype.kind in "OUS"):
            raise InputError(
                f"The actual and predicted classes of {split} must both be names, or both numbers."
            )
        values, indices = np.unique(np.concatenate([actual, predicted]), return_inverse=True)
        labels = [str(value) for value in values.tolist()]
    else:
        labels = list(known)
        indices = np.concatenate([_indices(each, known, split) for each in (actual, predicted)])
    if len(labels) > MAX_CLASSES:
        raise InputError(
            f"The predictions for {split} hold {len(labels):,} classes; the limit is {MAX_CLASSES:,}."
        )
    first, second = np.split(indices, 2)
    return {"labels": labels, "counts": confusion_counts(first, second, len(labels)).tolist()}


def _classes(values: Any, classes: np.ndarray | None) -> np.ndarray:
    """One class for each sample. Scores, in the order of the sorted `classes`, give their largest."""
    array = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise InputError("The predictions are not finite.")
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    elif array.ndim == 2 and (classes is None or set(classes.tolist()) <= set(range(array.shape[1]))):
        array = array.argmax(1)
    elif array.ndim == 2 and classes is not None:
        if array.shape[1] != len(classes):
            raise InputError(
                f"There are scores for {array.shape[1]} classes, but {len(classes)} classes occur."
            )
        return classes[array.argmax(1)]
    if array.ndim != 1 or (array.dtype.kind == "f" and (array != array.round()).any()):
        raise InputError("Predictions must be a class for each sample, or a score for each sample and class.")
    return array.astype(np.int64) if array.dtype.kind == "f" else array


def _indices(values: np.ndarray, labels: tuple[str, ...], split: str) -> np.ndarray:
    """Numbers are places in `labels`, as `y` holds them; text is a class's name."""
    by_name = values.dtype.kind in "OUS"
    places = {label if by_name else place: place for place, label in enumerate(labels)}
    if unknown := set(values.tolist()) - places.keys():
        raise InputError(
            f"The predictions for {split} hold {unknown.pop()!r}, which is none of {list(places)[:30]}."
        )
    return np.array([places[value] for value in values.tolist()])
