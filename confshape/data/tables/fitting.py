"""Decides, from the training rows alone, what each of a table's columns is and how it is scaled."""

import re

import numpy as np

from confshape.data.options import Options
from confshape.data.tables.columns import Column, Unreadable, are_mostly_numbers, has_fractions
from confshape.data.tables.encoding import Encoding, OneHot, Scaled, categories_of
from confshape.data.tables.sheet import Sheet
from confshape.errors import InputError

MOST_CATEGORIES = 1000
# Up to this many categories are plausible however few the rows.
_FEW = 20
_ID = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid)|row[\W_]?(id|no|num|number)|s[lr]?\.? ?no\.?|(patient|subject|user)id)"
    r"|.*[a-z]I[dD]"
)
# These may as well name a measurement, which would repeat.
_MAYBE_ID = re.compile(r"index|row|n[or]\.?|#", re.IGNORECASE)


def fit_encoding(sheet: Sheet, rows: np.ndarray, options: Options) -> Encoding:
    categorical = {sheet.require(name) for name in options.categorical}
    names = feature_names(sheet, options)
    numbers = sheet.only(name for name in names if name not in categorical and not sheet[name].is_categorical)
    fitted = (
        _one_hot(sheet, name, rows, declared=True)
        if name in categorical or sheet[name].is_categorical
        else _by_content(numbers, name, rows, options.decimal)
        for name in names
    )
    if not (columns := tuple(filter(None, fitted))):
        raise InputError(f"{sheet.origin}: it has no column to learn from.")
    return Encoding(columns, tuple(sheet.columns), numbers.mark if numbers.has_commas else None)


def feature_names(sheet: Sheet, options: Options) -> list[str]:
    """The columns, other than the label, the group, ids and those that are ignored."""
    rest = sheet.without([options.label or "label", options.group, *options.ignore])
    kept = set(map(sheet.find, options.categorical))
    return [name for name in rest.columns if name in kept or not is_id(sheet, name)]


def is_named_id(name: str) -> bool:
    return bool(_ID.fullmatch(name))


def is_id(sheet: Sheet, name: str) -> bool:
    """Called an id, or counting the rows. Either lets a network look up the class instead of learning it."""
    column = sheet.columns[name]
    if isinstance(column, Unreadable):
        return False
    if is_named_id(name) or (_MAYBE_ID.fullmatch(name) and len(column.coded().names) == len(sheet)):
        return not has_fractions(column)
    return sheet.form == "named" and len(sheet) > _FEW and _counts_rows(column)


def _counts_rows(column: Column) -> bool:
    # Two cells rule out nearly every column, which spares a table of pixels a second parse.
    first, second = (column.text(row).removesuffix(".0") for row in (0, 1))
    if not (first in ("0", "1") and second == str(int(first) + 1)):
        return False
    return np.array_equal(values := column.numbers("."), np.arange(len(values)) + int(first))


def most_categories(rows: int) -> int:
    """How many different texts in so many rows can pass for categories."""
    return min(max(_FEW, rows // 2), MOST_CATEGORIES)


def _by_content(sheet: Sheet, name: str, rows: np.ndarray, decimal: str | None) -> Scaled | OneHot | None:
    """None for a column that is empty."""
    values = sheet.numbers(name, decimal)[rows]
    if not are_mostly_numbers(values):
        return _one_hot(sheet, name, rows, declared=False)
    if not (known := values[np.isfinite(values)]).size:
        return None
    # The deviation of a constant is rounding noise, not always 0.
    scale = (float(known.std()) if np.ptp(known) else 0) or 1.0
    return Scaled(name, float(known.mean()), scale, len(known) < len(values))


def _one_hot(sheet: Sheet, name: str, rows: np.ndarray, declared: bool) -> OneHot:
    found = categories_of(sheet[name])
    categories = tuple(found.names[code] for code in np.unique(found.codes[rows]))
    if len(categories) > (MOST_CATEGORIES if declared else most_categories(len(rows))):
        row = int(rows[(found.codes[rows] == found.names.index(categories[-1])).argmax()])
        raise InputError(
            f"{sheet.cell(name, row)} is one of {len(categories):,} different texts, which looks like ids, "
            "dates, free text or numbers with units. Write plain numbers, or list the column under `ignore`; "
            f"or under `categorical`, which takes up to {MOST_CATEGORIES:,}."
        )
    return OneHot(name, categories)
