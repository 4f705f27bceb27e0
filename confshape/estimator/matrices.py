"""The `user_matrix` parameter, whose classes are values of `y`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from confshape.data.names import name_of
from confshape.errors import InputError, suggest
from confshape.methods import user_matrix

_KEYS = ("floor", "zero_rows", "zero_columns", "diagonal", "cells")


def matrix_from(given: Any, labels: tuple[str, ...]) -> np.ndarray:
    """From rows in the order of the classes, or from the keys that a sweep file has under `user_matrix`."""
    if not isinstance(given, Mapping):
        return user_matrix.build(labels, whole=given)
    for key in given:
        if key not in _KEYS:
            raise InputError(f"user_matrix has no key {key!r}. {suggest(str(key), _KEYS)}")
    try:
        cells = [
            (name_of(cell["actual"]), name_of(cell["predicted"]), cell["weight"])
            for cell in given.get("cells", ())
        ]
    except (KeyError, TypeError):
        raise InputError("Each of user_matrix's cells is a dict of actual, predicted and weight.") from None
    # Classes are spelled as their labels are, so that 1 and 1.0 are the same.
    return user_matrix.build(
        labels,
        floor=given.get("floor", 0.0),
        zero_rows=[name_of(each) for each in given.get("zero_rows", ())],
        zero_columns=[name_of(each) for each in given.get("zero_columns", ())],
        diagonal={name_of(each): weight for each, weight in (given.get("diagonal") or {}).items()},
        cells=cells,
    )
