"""Tables whose columns have types: Parquet files, data frames and arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from confshape.data.tables.columns import Column, Numbers, Texts, Unreadable
from confshape.data.tables.sheet import (
    Sheet,
    are_numbered,
    check_names,
    check_size,
    is_row_number,
    numbered,
)
from confshape.data.unpacking import check_bytes
from confshape.errors import InputError


def read_parquet(origin: str, content: bytes) -> Sheet:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(pa.BufferReader(content))
        found = file.metadata
        check_size(origin, found.num_rows, found.num_columns)
        check_bytes(origin, sum(found.row_group(n).total_byte_size for n in range(found.num_row_groups)))
        return _from_arrow(file.read(), origin)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{origin}: the file is truncated, or is not Parquet: {str(error)[:200]}") from None


def is_frame(given: Any) -> bool:
    """Whether it is a data frame of pandas, Polars or Arrow, a mapping of columns, or a list of records."""
    is_records = isinstance(given, list) and bool(given) and isinstance(given[0], Mapping)
    return is_records or isinstance(given, Mapping) or hasattr(given, "columns")


def from_frame(frame: Any, origin: str) -> Sheet:
    return _from_arrow(as_arrow(frame, origin), origin)


def from_array(x: np.ndarray, origin: str) -> Sheet:
    if x.ndim != 2:
        raise InputError(f"{origin}: a table is [samples, columns], but this array's shape is {x.shape}.")
    return Sheet.from_matrix(x, origin) if x.dtype.kind in "buif" else from_frame(x, origin)


def as_arrow(frame: Any, origin: str) -> Any:
    """An Arrow table, without pandas' index."""
    import pandas as pd
    import pyarrow as pa

    if hasattr(frame, "__arrow_c_stream__") and not isinstance(frame, pd.DataFrame):
        return pa.table(frame)
    is_one_record = isinstance(frame, Mapping) and not any(map(np.ndim, frame.values()))
    try:
        frame = pd.DataFrame([frame] if is_one_record else frame)
    except (ValueError, TypeError) as error:
        raise InputError(f"{origin}: cannot read it as a table: {error}.") from None
    has_names = list(frame.columns) != list(range(frame.shape[1]))
    names = [str(name) for name in frame.columns] if has_names else numbered(frame.shape[1])
    return pa.table([_cells(column) for _, column in frame.items()], names=names)


def _cells(column: Any) -> Any:
    import pyarrow as pa

    try:
        return pa.array(column, from_pandas=True)
    except pa.ArrowException:
        # Objects of several types.
        return pa.array(column.map(str, na_action="ignore").astype(object), from_pandas=True)


def _from_arrow(table: Any, origin: str) -> Sheet:
    names = [name.strip() for name in table.column_names]
    check_names(origin, names)
    check_size(origin, *table.shape)
    found = zip(names, table.columns, strict=True)
    columns = {name: _column(cells) for name, cells in found if not is_row_number(name)}
    return Sheet(origin, columns, table.num_rows, form="numbered" if are_numbered(columns) else "named")


def _column(cells: Any) -> Column | Unreadable:
    import pyarrow as pa
    import pyarrow.compute as pc

    kind = cells.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return Numbers(cells.to_numpy())
    if pa.types.is_boolean(kind):
        cells = pc.if_else(cells, "True", "False")
    try:
        return Texts.of(cells.cast(pa.string()).fill_null(""), pa.types.is_dictionary(kind))
    except pa.ArrowException:
        return Unreadable(str(kind))
