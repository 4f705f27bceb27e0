"""A table's columns, which can be read as names or as numbers, whatever file they came from.

Read as numbers, a missing value is NaN, and whatever is no finite number is infinity.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from confshape.data.names import Coded

MISSING = frozenset({"", "?", "-", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"})
MARKS = (".", ",")

# Squares of larger numbers overflow.
_LARGEST = 1e100


@dataclass(frozen=True, eq=False)
class Numbers:
    values: np.ndarray
    is_categorical = False
    has_commas = False

    def coded(self) -> Coded:
        return Coded.of(self.values)

    def numbers(self, mark: str) -> np.ndarray:
        return _bounded(self.values.astype(np.float64))

    def text(self, row: int) -> str:
        return str(self.values[row])


@dataclass(frozen=True, eq=False)
class Texts:
    """The cells are `levels[codes]`, so a text that repeats is stored once. Levels may repeat."""

    # An Arrow array of strings.
    levels: Any
    codes: np.ndarray
    # Whether the file declares that these are categories.
    is_categorical: bool = False
    _parsed: dict[str, np.ndarray] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, cells: Any, is_categorical: bool = False) -> "Texts":
        """From an Arrow array of strings, or a dictionary of them, without nulls."""
        import pyarrow.compute as pc

        levels, codes = _deduplicate_texts(cells)
        return cls(pc.utf8_trim_whitespace(levels), codes, is_categorical)

    @classmethod
    def from_distinct_cells(cls, cells: Any, row_indices: np.ndarray) -> "Texts":
        """Like `of`, but faster where few cells repeat. `row_indices` counts from 0, and may be shared."""
        import pyarrow.compute as pc

        return cls(pc.utf8_trim_whitespace(cells), row_indices)

    def coded(self) -> Coded:
        levels, level_codes = _deduplicate_texts(self.levels)
        return Coded.merged(levels.to_pylist(), level_codes[self.codes])

    def numbers(self, mark: str) -> np.ndarray:
        if mark not in self._parsed:
            # Only the slow parser's results are worth their memory.
            if mark == "." and (values := _parse_plain_numbers(self.levels)) is not None:
                return _bounded(values[self.codes])
            levels, level_codes = _deduplicate_texts(self.levels)
            self._parsed[mark] = _bounded(_parse_as_typed(levels, mark))[level_codes]
        return self._parsed[mark][self.codes]

    def text(self, row: int) -> str:
        return self.levels[int(self.codes[row])].as_py()

    def is_blank(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        import pyarrow.compute as pc

        return (pc.binary_length(self.levels).to_numpy() == 0)[self.codes[rows]]

    @cached_property
    def has_commas(self) -> bool:
        import pyarrow.compute as pc

        return bool(pc.any(pc.match_substring(self.levels, ",")).as_py())


@dataclass(frozen=True)
class Unreadable:
    """A column of lists, bytes or the like. It is a fault only if it is used."""

    kind: str


Column = Numbers | Texts


def _bounded(values: np.ndarray) -> np.ndarray:
    values[np.abs(values) > _LARGEST] = np.inf
    return values


def _deduplicate_texts(texts: Any) -> tuple[Any, np.ndarray]:
    """Return the distinct values of an Arrow array without nulls, and each text's index among them."""
    import pyarrow as pa
    import pyarrow.compute as pc

    encoded = pc.dictionary_encode(texts)
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    return encoded.dictionary, encoded.indices.to_numpy().astype(np.min_scalar_type(len(encoded.dictionary)))


def _parse_plain_numbers(levels: Any) -> np.ndarray | None:
    """Return None unless every text is a missing value or a number as programs write it."""
    import pyarrow as pa
    import pyarrow.compute as pc

    with suppress(pa.ArrowInvalid):
        return levels.cast(pa.float64()).to_numpy()
    is_missing = pc.is_in(pc.ascii_lower(levels), pa.array(MISSING, levels.type))
    with suppress(pa.ArrowInvalid):
        return pc.if_else(is_missing, "nan", levels).cast(pa.float64()).to_numpy()
    return None


def _parse_as_typed(levels: Any, mark: str) -> np.ndarray:
    """Takes thousands separators, wide digits, a typeset minus, truth values and words for missing."""
    import pyarrow as pa
    import pyarrow.compute as pc

    texts = pc.replace_substring(pc.utf8_lower(pc.utf8_normalize(levels, "NFKC")), "\N{MINUS SIGN}", "-")
    gap, point = f"[{',' if mark == '.' else '.'} '\N{RIGHT SINGLE QUOTATION MARK}]", f"[{mark}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({gap}\d{{3}})+)"
    is_number = pc.match_substring_regex(texts, rf"^[+-]?({whole}({point}\d*)?|{point}\d+)(e[+-]?\d+)?$")
    plain = pc.replace_substring(pc.replace_substring_regex(texts, gap, ""), mark, ".")
    values = pc.if_else(is_number, plain, "inf").cast(pa.float64()).to_numpy().copy()
    for words, value in ((MISSING, np.nan), ({"true"}, 1), ({"false"}, 0)):
        values[pc.is_in(texts, pa.array(words, texts.type)).to_numpy(zero_copy_only=False)] = value
    return values


def are_mostly_numbers(values: np.ndarray) -> bool:
    return bool(np.isfinite(values).sum() >= np.isinf(values).sum())


def has_fractions(column: Column) -> bool:
    values = column.numbers(".")
    return bool((values[np.isfinite(values)] % 1).any())


def shown_mark(column: Column) -> str | None:
    """The decimal mark under which more of the column's cells are numbers, if there is one."""
    readings = {mark: column.numbers(mark) for mark in MARKS}
    with_point, with_comma = (np.isfinite(values).sum() for values in readings.values())
    if with_point == with_comma:
        return None
    best = "," if with_comma > with_point else "."
    return best if are_mostly_numbers(readings[best]) else None
