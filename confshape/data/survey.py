"""A first look at a data set, from which a sweep file for it can be written."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from confshape.data.builtin import Builtin
from confshape.data.fitting import Fitter
from confshape.data.formats import is_table, read_labelled
from confshape.data.images.pictures import Pictures
from confshape.data.labelled import Labelled, label_in
from confshape.data.names import MOST_CLASSES
from confshape.data.options import Options
from confshape.data.sources import locate
from confshape.data.splitting.own_rows import deal
from confshape.data.splitting.request import Request
from confshape.data.tables.columns import MARKS, Unreadable, are_mostly_numbers, has_fractions
from confshape.data.tables.files import read_table
from confshape.data.tables.fitting import is_id, is_named_id, most_categories
from confshape.data.tables.sheet import LABEL_NAMES, Sheet
from confshape.errors import InputError

_PEOPLE = "patient|subject|writer|speaker|participant|person|author|session"
_GROUP_NAME = re.compile(f"group|{_PEOPLE}", re.IGNORECASE)
# Unlike `age_group` or `patient_age`, these surely say whose sample a row is.
_PERSON = re.compile(rf"({_PEOPLE})[\W_]?(no|nr|number|name|code)?", re.IGNORECASE)
_LEAST_GROUPS = 4
_LEAST_PIXELS = 64
_STRAY = 0.02


@dataclass(frozen=True)
class Survey:
    kind: Literal["images", "table"]
    labels: tuple[str, ...]
    # The size of each class, before any split.
    counts: tuple[int, ...]
    # Of a sample as a network would read it, with `ids` ignored and no group.
    shape: tuple[int, ...]
    # Whether a test part comes with it.
    has_test: bool = False
    # A table's column of classes. Where that is a guess, `candidates` has all that might be, best first.
    label: str | None = None
    candidates: tuple[str, ...] = ()
    # Columns to list under `ignore`: ids, dates, free text and whatever else no network can read.
    ids: tuple[str, ...] = ()
    # Values that `group` might have.
    groups: tuple[str, ...] = ()
    # The one among them that surely is, and by which the data can be split.
    group: str | None = None
    # If a table's columns look like the pixels of square images: the `size` that reads them so.
    size: tuple[int, int] | None = None


def survey(train: str, folder: Path) -> Survey:
    source = locate(train, folder)
    if isinstance(source, Builtin):
        return Survey("images", source.labels, source.main.counts, source.shape, source.test is not None)
    if not is_table(source):
        data = read_labelled(source, None)
        return replace(_measured(train, data, ()), groups=_groups_beside(data))
    sheet = read_table(source, ["label"])
    found = label_in(sheet, None)
    candidates = () if found else _label_candidates(sheet)
    label = found or candidates[0]
    data, rest = Labelled.from_sheet(sheet, label), sheet.without([label])
    groups = tuple(name for name in rest.columns if _is_group(rest, name))
    ids = tuple(name for name in rest.columns if _is_unusable(rest, name))
    group = next((name for name in groups if _can_split(data, name)), None)
    measured = _measured(train, data, ids)
    ids = tuple(name for name in dict.fromkeys([*ids, *filter(_is_person, groups)]) if name != group)
    return replace(measured, label=label, candidates=candidates, ids=ids, groups=groups, group=group)


def _is_person(name: str) -> bool:
    return bool(_PERSON.fullmatch(name))


def _can_split(data: Labelled, group: str) -> bool:
    """Whether the column surely names groups, and there are enough of them for every split."""
    if not (is_named_id(group) or _is_person(group)):
        return False
    try:
        deal(
            data, data.classes.names, Request(train=data.origin, group=group, validation=0.2), with_test=True
        )
    except InputError:
        return False
    return True


def _measured(name: str, data: Labelled, ids: tuple[str, ...]) -> Survey:
    fitter = Fitter(name, data, None, Options(ignore=ids))
    found, content = fitter.fit(np.arange(len(data))), fitter.data.content
    return Survey(
        "images" if found.is_bytes else "table",
        data.classes.names,
        tuple(data.classes.counts.tolist()),
        found.shape,
        data.test is not None,
        size=_square_size(content.without(ids)) if isinstance(content, Sheet) else None,
    )


def _label_candidates(sheet: Sheet) -> tuple[str, ...]:
    """Those with a usual name come first, then the last and the first column, then the others."""
    names = list(sheet.columns)
    usual = filter(None, map(sheet.find, LABEL_NAMES))
    ranked = dict.fromkeys([*usual, *names[-1:], *names[:1], *reversed(names)])
    if found := tuple(name for name in list(ranked)[:100] if _could_be_label(sheet, name)):
        return found[:10]
    raise InputError(f"{sheet.origin}: no column looks like classes. Call the one that holds them `label`.")


def _could_be_label(sheet: Sheet, name: str) -> bool:
    if isinstance(sheet.columns[name], Unreadable):
        return False
    names = sheet[name].coded().names
    is_few = 2 <= len(names) <= min(MOST_CLASSES, len(sheet) // 2)
    # With a usual name it stays the label despite a blank cell, which is then reported.
    is_whole = "" not in names or name in map(sheet.find, LABEL_NAMES)
    return is_few and is_whole and not has_fractions(sheet[name])


def _is_unusable(sheet: Sheet, name: str) -> bool:
    if isinstance(sheet.columns[name], Unreadable) or is_id(sheet, name):
        return True
    if sheet[name].is_categorical:
        return False
    values = min(map(sheet[name].numbers, MARKS), key=lambda each: np.isinf(each).sum())
    if are_mostly_numbers(values):
        # A stray cell in a column of numbers is a fault to report, and no reason to lose the column.
        return bool(np.isinf(values).sum() > max(1, _STRAY * len(values)))
    return len(sheet[name].coded().names) > most_categories(len(sheet) // 2)


def _is_group(sheet: Sheet, name: str) -> bool:
    if isinstance(sheet.columns[name], Unreadable) or not (_GROUP_NAME.search(name) or is_named_id(name)):
        return False
    return _LEAST_GROUPS <= len(sheet[name].coded().names) < len(sheet)


def _groups_beside(data: Labelled) -> tuple[str, ...]:
    found = []
    for group in ["folder"] if isinstance(data.content, Pictures) else ["group", "groups"]:
        with suppress(InputError):
            if len(data.groups(group).names) >= _LEAST_GROUPS:
                found.append(group)
    return tuple(found)


def _square_size(sheet: Sheet) -> tuple[int, int] | None:
    side = math.isqrt(width := len(sheet.columns))
    if width < _LEAST_PIXELS or side * side != width:
        return None
    columns = (sheet[name].numbers(".") for name in sheet.columns)
    return (side, side) if all(np.array_equal(each, each.clip(0, 255).round()) for each in columns) else None
