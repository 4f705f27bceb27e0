"""User matrices: cell [i, j] is how much the user wants actual class i to be called j."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from confshape.errors import InputError, listed, suggest
from confshape.methods.matrix_csv import Whole, read_csv

__all__ = ["Whole", "build", "checked", "read_csv"]


def build(
    labels: Sequence[str],
    *,
    floor: float = 0.0,
    zero_rows: Sequence[str] = (),
    zero_columns: Sequence[str] = (),
    diagonal: Mapping[str, float] | None = None,
    cells: Sequence[tuple[str, str, float]] = (),
    whole: Whole | None = None,
) -> np.ndarray:
    """The matrix in the order of `labels`.

    It starts as `whole`, or else as ones on the diagonal and `floor` elsewhere. Then `zero_rows` and
    `zero_columns` clear their cells off the diagonal, `diagonal` is set, and last come `cells`, each
    (actual, predicted, weight). A `whole` is rows in label order, or {actual: {predicted: weight}} with
    every cell of these labels; other classes in it are left out.
    """
    matrix = _floored(len(labels), floor) if whole is None else _from_whole(whole, labels)
    own = matrix.diagonal().copy()
    matrix[[_position(name, labels, "zero_rows") for name in zero_rows], :] = 0
    matrix[:, [_position(name, labels, "zero_columns") for name in zero_columns]] = 0
    for name, weight in (diagonal or {}).items():
        own[_position(name, labels, "diagonal")] = weight
    np.fill_diagonal(matrix, own)
    for actual, predicted, weight in cells:
        matrix[_position(actual, labels, "cells"), _position(predicted, labels, "cells")] = weight
    return checked(matrix, labels)


def checked(rows: ArrayLike, labels: Sequence[str]) -> np.ndarray:
    """A float copy of the matrix, once it is known to be one that an objective can train on."""
    matrix = _weights(rows, labels)
    if not matrix.any():
        raise InputError("The user matrix is all zeros, so nothing would be learned. Give a cell a weight.")
    return matrix


def _weights(rows: ArrayLike, labels: Sequence[str]) -> np.ndarray:
    size = len(labels)
    needed = f"The user matrix needs {size} rows of {size} numbers, one for each class"
    try:
        matrix = np.array(rows, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{needed}, but its rows differ in length or hold something else.") from None
    if matrix.shape != (size, size):
        raise InputError(f"{needed}, but its shape is {list(matrix.shape)}.")
    if len(bad := np.argwhere(~np.isfinite(matrix) | (matrix < 0))):
        i, j = bad[0]
        raise InputError(
            f"The user matrix has {matrix[i, j]:g} for actual {labels[i]!r}, predicted {labels[j]!r}. "
            "A weight must be finite and not negative; 0 marks the errors that are least wanted."
        )
    return matrix


def _floored(size: int, floor: float) -> np.ndarray:
    if not 0 <= floor < np.inf:
        raise InputError(f"The user matrix's floor must be finite and not negative, but it is {floor:g}.")
    return np.where(np.eye(size, dtype=bool), 1.0, floor)


def _from_whole(whole: Whole, labels: Sequence[str]) -> np.ndarray:
    if not isinstance(whole, Mapping):
        return _weights(whole, labels)
    rows = _in_order(whole, labels, "The user matrix has no row")
    return _weights(
        [
            _in_order(row, labels, f"Row {label!r} of the user matrix has no column")
            for label, row in zip(labels, rows, strict=True)
        ],
        labels,
    )


def _in_order(named: Mapping, labels: Sequence[str], lacks: str) -> list:
    by_name = {str(name): value for name, value in named.items()}
    for label in labels:
        if label not in by_name:
            raise InputError(f"{lacks} for class {label!r}. It has: {listed(list(by_name))}.")
    return [by_name[label] for label in labels]


def _position(name: str, labels: Sequence[str], key: str) -> int:
    name = str(name)
    if name not in labels:
        raise InputError(f"The user matrix's {key} names an unknown class, {name!r}. {suggest(name, labels)}")
    return list(labels).index(name)
