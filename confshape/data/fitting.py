"""Fits the preprocessing of a user's data on its training rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from confshape.data.images import pixels
from confshape.data.images.photos import Resizing, sound_size, span_of
from confshape.data.images.pictures import Pictures
from confshape.data.labelled import Labelled
from confshape.data.memo import Memo
from confshape.data.options import Options
from confshape.data.preprocessing import Preprocessing
from confshape.data.tables import frames, pixel_rows
from confshape.data.tables.fitting import feature_names, fit_encoding
from confshape.data.tables.sheet import Sheet
from confshape.errors import InputError

Size = Sequence[int] | None


class Fitter:
    """`data` holds the samples in the form that they are used in: a sheet for a table, else images."""

    def __init__(self, name: str, data: Labelled, size: Size, options: Options) -> None:
        self._name, self._size, self._options = name, size, options
        self._columns: tuple[str, ...] = ()
        self.notes: tuple[str, ...] = ()
        content = data.content
        if isinstance(content, np.ndarray) and content.ndim == 2:
            content = (
                pixel_rows.unflattened(content, size, data.origin)
                if size
                else frames.from_array(content, data.origin)
            )
        if isinstance(content, Sheet):
            self.notes = _notes(content, options)
            content = self._as_images(content, size) if size else content
        elif options.ignore or options.categorical:
            raise InputError(f"{data.origin}: it holds images, so `ignore` and `categorical` do not apply.")
        self.data = replace(data, content=content, memo=Memo())

    def _as_images(self, sheet: Sheet, size: Sequence[int]) -> np.ndarray:
        names = pixel_rows.pixel_columns(sheet, size, self._options)
        self._columns = tuple(names) if sheet.form == "named" else ()
        matrix = pixel_rows.as_matrix(sheet, names, self._options.decimal)
        return pixel_rows.unflattened(matrix, size, sheet.origin)

    def fit(self, rows: np.ndarray) -> Preprocessing:
        found = self.data.memo.get("fit", rows.tobytes(), lambda: self._fit(rows))
        if found.is_bytes:
            pixels.check_room(len(self.data), found.shape, self.data.origin)
        self.data.check(found)
        return found

    def _fit(self, rows: np.ndarray) -> Preprocessing:
        content, options = self.data.content, self._options
        if isinstance(content, Sheet):
            return Preprocessing(self._name, fit_encoding(content, rows, options), options)
        if isinstance(content, Pictures):
            forms = content.forms[rows]
            height, width = self._size or sound_size(forms[:, 1:3])
            white = content.white(rows)
            if white and options.pixel_max:
                white = options.pixel_max
            shape = int(forms[:, 0].max()), height, width
            return Preprocessing(self._name, Resizing(shape, white=white), options)
        images = pixels.as_images(content, None, self.data.origin)
        lows, peaks = self.data.memo.get("extremes", None, lambda: pixels.extremes(images, self.data.origin))
        height, width = self._size or images.shape[1:3]
        span = span_of(float(lows[rows].min()), float(peaks[rows].max()))
        is_faint = span[0] == 0 and span[1] <= pixels.FAINT and (span[1] > 1 or images.dtype == np.uint8)
        return Preprocessing(
            self._name,
            Resizing((images.shape[3], height, width), span, self._columns, is_faint=is_faint),
            options,
        )


def _notes(sheet: Sheet, options: Options) -> tuple[str, ...]:
    named = [sheet.require(name) for name in options.ignore]
    used = set(feature_names(sheet, options))
    ids = [
        name
        for name in sheet.without([options.group, options.label or "label", *named]).columns
        if name not in used
    ]
    return tuple(_id_note(sheet, name) for name in ids)


def _id_note(sheet: Sheet, name: str) -> str:
    note = f"The column {name!r} of {sheet.origin} is an id, so no network reads it."
    if len(sheet[name].coded().names) == len(sheet):
        return note
    return (
        f"{note} It repeats: name it as `group` to keep each in one split, or under `categorical` to use it."
    )
