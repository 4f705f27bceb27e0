"""Turns a table's columns into the numbers that a network reads."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from confshape.data.names import Coded
from confshape.data.options import Options
from confshape.data.tables.columns import MISSING, Column
from confshape.data.tables.sheet import Sheet, are_numbered, check_size
from confshape.errors import InputError

# In standard deviations. Anything farther out would overflow single precision inside a network.
_FARTHEST = 1e6
# Leading zeros make a code, such as 007, and not a number.
_NUMBER = re.compile(r"[+-]?(0|[1-9]\d*)(\.\d*)?")


@dataclass(frozen=True)
class Scaled:
    """A number, standardised. A missing one becomes the mean, and with `marks_missing` sets a flag."""

    name: str
    mean: float
    scale: float
    marks_missing: bool

    @property
    def width(self) -> int:
        return 2 if self.marks_missing else 1

    def fill(self, out: np.ndarray, sheet: Sheet, decimal: str | None) -> None:
        values = (sheet.sound_numbers(self.name, decimal) - self.mean) / self.scale
        missing = np.isnan(values)
        values[missing] = 0
        out[0] = values.clip(-_FARTHEST, _FARTHEST)
        if self.marks_missing:
            out[1] = missing


@dataclass(frozen=True)
class OneHot:
    """A flag for each category, of which "" is a missing value. One that training never saw sets none."""

    name: str
    categories: tuple[str, ...]

    @property
    def width(self) -> int:
        return len(self.categories)

    def fill(self, out: np.ndarray, sheet: Sheet, decimal: str | None) -> None:
        out[:] = categories_of(sheet[self.name]).among(self.categories) == np.arange(self.width)[:, None]


def categories_of(column: Column) -> Coded:
    found = column.coded()
    return Coded.merged(map(_category, found.names), found.codes)


def _category(name: str) -> str:
    """Equal numbers are one category, as are all words for a missing value: pandas respells both."""
    if name.lower() in MISSING:
        return ""
    if not _NUMBER.fullmatch(name):
        return name
    plain = name.removeprefix("+")
    return plain.rstrip("0").removesuffix(".") if "." in plain else plain


def _serialize_column(column: Scaled | OneHot) -> dict[str, Any]:
    if isinstance(column, OneHot):
        return {"name": column.name, "categories": column.categories}
    return {
        "name": column.name,
        "mean": column.mean,
        "scale": column.scale,
        "marks_missing": column.marks_missing,
    }


def _deserialize_column(record: Mapping[str, Any]) -> Scaled | OneHot:
    if "categories" in record:
        return OneHot(record["name"], tuple(record["categories"]))
    return Scaled(record["name"], record["mean"], record["scale"], record["marks_missing"])


@dataclass(frozen=True)
class Encoding:
    columns: tuple[Scaled | OneHot, ...]
    # All the training table's columns but the label, used or not: the order in which arrays have them.
    order: tuple[str, ...]
    # The decimal mark that the training table showed.
    mark: str | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the stored record. Its keys are frozen."""
        return {"columns": [*map(_serialize_column, self.columns)], "order": self.order, "mark": self.mark}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Encoding":
        """Invert `to_json`."""
        columns = tuple(map(_deserialize_column, record["columns"]))
        return cls(columns, tuple(record["order"]), record.get("mark"))

    @property
    def shape(self) -> tuple[int]:
        return (sum(column.width for column in self.columns),)

    def from_sheet(self, sheet: Sheet, options: Options) -> np.ndarray:
        """float32 [samples, features]."""
        sheet = self._aligned(sheet, options.label)
        numeric = [column.name for column in self.columns if isinstance(column, Scaled)]
        numbers = replace(sheet.only(numeric), usual_mark=self.mark)
        check_size(f"{sheet.origin}, with a column for each category", len(sheet), *self.shape)
        features = np.empty((len(sheet), *self.shape), np.float32)
        done = 0
        for column in self.columns:
            own = numbers if isinstance(column, Scaled) else sheet
            column.fill(features.T[done : done + column.width], own, options.decimal)
            done += column.width
        return features

    def unseen(self, sheet: Sheet, label: str | None) -> list[str]:
        """For each column that has categories that training never saw, the first such cell."""
        sheet, cells = self._aligned(sheet, label), []
        for column in self.columns:
            if isinstance(column, OneHot):
                found, known = categories_of(sheet[column.name]), {"", *column.categories}
                if new := [name for name in found.names if name not in known]:
                    cells.append(sheet.cell(column.name, found.first(new[0])))
        return cells

    def _aligned(self, sheet: Sheet, label: str | None) -> Sheet:
        """Columns are matched by name. Only where one side has no names does their order count."""
        used = [column.name for column in self.columns]
        if sheet.form == "named" and (all(map(sheet.find, used)) or not are_numbered(self.order)):
            return sheet
        if sheet.form == "sparse":
            return sheet if are_numbered(self.order) else sheet.without(["label"]).renamed(self.order)
        if len(sheet.columns) == len(self.order) + 1:
            sheet = sheet.without([label or "label"])
        for names in (self.order, used):
            if len(names) == len(sheet.columns):
                return sheet.renamed(names)
        raise InputError(
            f"{sheet.origin}: it has {len(sheet.columns)} columns, "
            f"but the training data has {len(self.order)}."
        )
