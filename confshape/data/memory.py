"""Writes data that is in memory to a file, so that a sweep from Python reads it like any other."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from confshape.data.images.pictures import decoded, is_deep, is_grey, is_image
from confshape.data.images.pixels import as_array
from confshape.data.labelled import names_in
from confshape.data.tables import frames
from confshape.data.unpacking import check_bytes
from confshape.errors import InputError
from confshape.home import atomic_file

# The array or column that holds the groups: the value for the `group` option.
GROUP = "group"

_FORMS = "(x, y) or (x, y, groups), a data frame, or a PyTorch Dataset of such tuples"


def keep(data: Any, folder: Path) -> Path:
    """A Parquet or NPZ file in `folder`, named after its content.

    `data` is `(x, y)` or `(x, y, groups)`, where `x` may be a data frame; a data frame that has a column of
    classes; or a PyTorch Dataset, which is read once, so its random transforms stay as they then fell.
    """
    if frames.is_frame(data):
        return _keep_table(data, {}, folder)
    parts = data if isinstance(data, tuple | list) else _collected(data)
    if len(parts) not in (2, 3):
        raise InputError(f"Data from Python is {_FORMS}; this has {len(parts)} parts.")
    given, *rest = parts
    x: Any = given if frames.is_frame(given) else _stacked(given)
    names = {key: _names(values, key, len(x)) for key, values in zip(("y", GROUP), rest, strict=False)}
    if frames.is_frame(x) or x.dtype.kind not in "buif":
        return _keep_table(x, {"label": names.pop("y")} | names, folder)
    check_bytes("x", x.nbytes)
    arrays: dict[str, Any] = {"x": np.ascontiguousarray(x), **names}
    described = [(key, each.shape, each.dtype.str) for key, each in arrays.items()]
    return _write(
        folder / f"{_digest(described, arrays.values())}.npz", lambda file: np.savez(file, **arrays)
    )


def _collected(dataset: Any) -> list[list[Any]]:
    is_indexed = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
    items = (dataset[index] for index in range(len(dataset))) if is_indexed else dataset
    rows: list[list[np.ndarray]] = []
    size = 0
    for item in items if isinstance(items, Iterable) else [None]:
        if not isinstance(item, tuple | list) or (rows and len(item) != len(rows[0])):
            raise InputError(f"Data from Python is {_FORMS}, not {dataset!r:.60}.")
        rows.append([_sample(each, f"The data set's item {len(rows)}") for each in item])
        size += rows[-1][0].nbytes
        check_bytes("The data set", size)
    if not rows:
        raise InputError("The data set is empty.")
    return [list(column) for column in zip(*rows, strict=True)]


def _sample(item: Any, name: str) -> np.ndarray:
    if not is_image(item):
        return as_array(item, name)
    if is_deep(item):
        # One scale for all of them is fitted later, on the training split.
        return np.asarray(item)
    return decoded(item, name, 1 if is_grey(item) else 3)


def _stacked(x: Any) -> np.ndarray:
    if isinstance(x, list | tuple):
        x = [_sample(item, f"x[{index}]") for index, item in enumerate(x)]
        if odd := [index for index, item in enumerate(x) if item.shape != x[0].shape]:
            raise InputError(
                f"Sample {odd[0]} has the shape {x[odd[0]].shape}, but the first has {x[0].shape}. "
                "Resize them, or give a folder of image files."
            )
    return np.atleast_1d(as_array(x, "x"))


def _names(values: Any, key: str, samples: int) -> np.ndarray:
    found = names_in(values, key)
    if len(found.codes) != samples:
        raise InputError(f"x holds {samples:,} samples, but {key} has {len(found.codes):,} values.")
    return np.array(found.names)[found.codes]


def _keep_table(frame: Any, added: Mapping[str, np.ndarray], folder: Path) -> Path:
    import pyarrow as pa
    from pandas.util import hash_pandas_object
    from pyarrow import parquet

    table = frames.as_arrow(frame, "The data frame")
    for name, values in added.items():
        if name in table.column_names:
            raise InputError(f"x has a column called {name!r}. Drop it from x, or give the data frame alone.")
        table = table.append_column(name, pa.array(values))
    # Lists cannot be hashed, and no network reads them.
    flat = [place for place, column in enumerate(table.schema) if not pa.types.is_nested(column.type)]
    rows = hash_pandas_object(table.select(flat).to_pandas(), index=False).to_numpy()
    name = _digest([(column.name, str(column.type)) for column in table.schema], [rows])
    return _write(folder / f"{name}.parquet", lambda file: parquet.write_table(table, file))


def _digest(description: Any, arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(description).encode())
    for array in arrays:
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:32]


def _write(path: Path, save: Callable[[BinaryIO], None]) -> Path:
    """Whole or not at all, since a file that is there is taken to be right."""
    if not path.exists():
        with atomic_file(path) as file:
            save(file)
    return path
