"""A table as it was read: named columns, and a way to say where a row stands in its file."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from confshape.data.tables.columns import MARKS, Column, Numbers, Texts, Unreadable, shown_mark
from confshape.errors import InputError, suggest

MOST_COLUMNS = 100_000
# As float32 they take 2 GiB.
MOST_CELLS = 2**29

LABEL_NAMES = ("label", "labels", "class", "target", "y", "outcome", "category", "diagnosis", "species")

_NUMBERED = re.compile(r"column_\d+")


@dataclass(frozen=True, eq=False)
class Sheet:
    origin: str
    columns: dict[str, Column | Unreadable]
    rows: int
    # The line of the file on which a row starts.
    line_of: Callable[[int], int] | None = None
    # Without a header, columns are called column_1 and so on. A sparse table leaves out columns of zeros.
    form: Literal["named", "numbered", "sparse"] = "named"
    # The column that holds the classes by the format's own custom.
    usual_label: str | None = None
    # The training table's decimal mark, for where this one leaves it open.
    usual_mark: str | None = None

    @classmethod
    def from_matrix(cls, x: np.ndarray, origin: str, first: int = 1) -> "Sheet":
        check_size(origin, *x.shape)
        columns = map(Numbers, np.ascontiguousarray(x.T))
        return cls(
            origin, dict(zip(numbered(x.shape[1], first), columns, strict=True)), len(x), None, "numbered"
        )

    def __len__(self) -> int:
        return self.rows

    def place(self, row: int) -> str:
        return f"{self.origin}, " + (f"line {self.line_of(row)}" if self.line_of else f"row {row + 1}")

    def find(self, name: str | None) -> str | None:
        """The column of this name; or else the one that differs from it only in case and spacing."""
        if name is None or name in self.columns:
            return name
        alike = self._by_key.get(key_of(name), [])
        return alike[0] if len(alike) == 1 else None

    def require(self, name: str) -> str:
        if (found := self.find(name)) is None:
            headerless = "" if self.form == "named" else " It has no header, so its columns are numbered."
            raise InputError(
                f"{self.origin}: there is no column {name!r}.{headerless} {suggest(name, self.columns)}"
            )
        return found

    def __getitem__(self, name: str) -> Column:
        if self.form == "sparse" and name not in self.columns:
            return Numbers(np.zeros(self.rows, np.uint8))
        column = self.columns[self.require(name)]
        if isinstance(column, Unreadable):
            raise InputError(
                f"{self.origin}: the column {name!r} holds {column.kind}, not numbers or text. "
                "List it under `ignore`."
            )
        return column

    def without(self, names: Iterable[str | None]) -> "Sheet":
        dropped = {self.find(name) for name in names}
        return replace(
            self, columns={name: each for name, each in self.columns.items() if name not in dropped}
        )

    def only(self, names: Iterable[str]) -> "Sheet":
        """So that no other column has a say in the decimal mark."""
        if self.form == "sparse":
            return self
        kept = set(map(self.require, names))
        return self.without(set(self.columns) - kept) if kept else self

    def renamed(self, names: Sequence[str]) -> "Sheet":
        """With these names in the order of its columns. A sparse table may have fewer columns than names."""
        return replace(self, columns=dict(zip(names, self.columns.values(), strict=self.form != "sparse")))

    def numbers(self, name: str, decimal: str | None) -> np.ndarray:
        """The column read as numbers. A stated `decimal` wins over what the file shows."""
        column = self[name]
        if decimal:
            return column.numbers(decimal)
        if not self.has_commas and self.usual_mark != ",":
            return column.numbers(".")
        if mark := shown_mark(column) or self.mark or self.usual_mark:
            return column.numbers(mark)
        with_point, with_comma = map(column.numbers, MARKS)
        if column.has_commas and (differ := np.isfinite(with_point) & (with_point != with_comma)).any():
            raise InputError(
                f"{self.cell(name, int(differ.argmax()))} can be read two ways. "
                'Write it without a comma, or give the decimal mark as `decimal: "."` or `decimal: ","`.'
            )
        return with_point

    def sound_numbers(self, name: str, decimal: str | None) -> np.ndarray:
        values = self.numbers(name, decimal)
        if (faulty := np.isinf(values)).any():
            raise InputError(
                f"{self.cell(name, int(faulty.argmax()))} is not a finite number. Correct it or leave the "
                "cell empty; or, for training, list the column under `categorical` or `ignore`."
            )
        return values

    def cell(self, name: str, row: int) -> str:
        return f"{self.place(row)}: {self[name].text(row)[:40]!r} in the column {name!r}"

    @cached_property
    def mark(self) -> str | None:
        """The decimal mark, where the table's numbers show one and agree on it."""
        marks = set(filter(None, map(shown_mark, self._texts)))
        return marks.pop() if len(marks) == 1 else None

    @cached_property
    def has_commas(self) -> bool:
        return any(column.has_commas for column in self._texts)

    @property
    def _texts(self) -> list[Texts]:
        return [column for column in self.columns.values() if isinstance(column, Texts)]

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.columns:
            found.setdefault(key_of(name), []).append(name)
        return found


def key_of(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def numbered(width: int, first: int = 1) -> list[str]:
    return [f"column_{number}" for number in range(first, first + width)]


def are_numbered(names: Iterable[str]) -> bool:
    return all(map(_NUMBERED.fullmatch, names))


def check_size(origin: str, rows: int, width: int) -> None:
    if width > MOST_COLUMNS or rows * width > MOST_CELLS:
        raise InputError(
            f"{origin}: the table has {rows:,} rows of {width:,} columns; "
            f"the limits are {MOST_COLUMNS:,} columns and {MOST_CELLS:,} cells."
        )


def check_names(place: str, names: Sequence[str]) -> None:
    seen: set[str] = set()
    for name in filter(None, names):
        if name in seen:
            raise InputError(f"{place}: two columns are called {name!r}. Rename one.")
        seen.add(name)


def is_row_number(name: str) -> bool:
    """Whether pandas made this name up for its index, which would tell the class in a sorted file."""
    return bool(re.fullmatch(r"Unnamed: 0(\.\d+)?|__index_level_\d+__", name))
