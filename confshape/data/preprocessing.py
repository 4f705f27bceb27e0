"""How raw inputs become samples. A sweep fits it on its training data, and it travels with the export."""

import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from confshape.data.builtin import Builtin
from confshape.data.images import pixels
from confshape.data.images.handwriting import Framing
from confshape.data.images.photos import Resizing
from confshape.data.images.pictures import Pictures
from confshape.data.options import Options
from confshape.data.tables import frames, pixel_rows
from confshape.data.tables.encoding import Encoding, OneHot
from confshape.data.tables.sheet import Sheet
from confshape.errors import InputError

# Samples as they were read.
Content = Sheet | Pictures | np.ndarray
Transform = Framing | Resizing | Encoding

_KINDS: dict[str, type[Transform]] = {"handwriting": Framing, "images": Resizing, "table": Encoding}
_PIXELS = {"dtype": "uint8", "divide_by": 255}


@dataclass(frozen=True)
class Preprocessing:
    # The training data, as the sweep file names it.
    data: str
    transform: Transform
    options: Options = field(default_factory=Options)

    @classmethod
    def of_builtin(cls, source: Builtin, reframe: bool = True) -> "Preprocessing":
        return cls(source.name, Framing(source.frame, reframe) if source.frame else Resizing(source.shape))

    @classmethod
    def from_json(cls, given: Mapping[str, Any]) -> "Preprocessing":
        return cls(given["data"], _KINDS[given["kind"]].from_json(given), Options.from_json(given["options"]))

    def to_json(self) -> dict[str, Any]:
        kind = next(name for name, each in _KINDS.items() if isinstance(self.transform, each))
        found = {"kind": kind, "data": self.data, "shape": self.shape, "options": self.options.to_json()}
        found |= self.transform.to_json() | ({"pixels": _PIXELS} if self.is_bytes else {})
        return json.loads(json.dumps(found))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.transform.shape

    @property
    def is_bytes(self) -> bool:
        return not isinstance(self.transform, Encoding)

    @property
    def column_names(self) -> tuple[str, ...]:
        """Names that a table's header may hold."""
        transform, label = self.transform, self.options.label or "label"
        if isinstance(transform, Framing):
            return (label,)
        return (label, *(transform.order if isinstance(transform, Encoding) else transform.columns))

    def for_images(self, origin: str) -> Framing | Resizing:
        if isinstance(self.transform, Encoding):
            raise InputError(f"{origin}: it holds images, but the training data is a table.")
        return self.transform

    def samples(self, content: Content, origin: str) -> np.ndarray:
        """Images as bytes [samples, channels, height, width], or a table as float32 [samples, features]."""
        if isinstance(self.transform, Encoding) and not isinstance(content, Pictures):
            sheet = content if isinstance(content, Sheet) else frames.from_array(content, origin)
            return self.transform.from_sheet(sheet, self.options)
        transform = self.for_images(origin)
        if isinstance(content, Pictures):
            x = pixels.new_samples(len(content), self.shape, origin)
            for index, path in enumerate(content.paths):
                x[index] = transform.from_file(path)
            return x
        values = self._pixels(content) if isinstance(content, Sheet) else content
        return transform.from_array(values, self.options.pixel_max, origin)

    def unseen(self, content: Content, origin: str) -> list[str]:
        """A sentence for each column with categories that training never saw."""
        if not isinstance(self.transform, Encoding) or isinstance(content, Pictures):
            return []
        if not any(isinstance(column, OneHot) for column in self.transform.columns):
            return []
        sheet = content if isinstance(content, Sheet) else frames.from_array(content, origin)
        cells = self.transform.unseen(sheet, self.options.label)
        return [f"{cell} was never seen in training, so it counts as no category." for cell in cells]

    def warn_of_unseen(self, content: Content, origin: str) -> None:
        for note in self.unseen(content, origin):
            warnings.warn(note, stacklevel=2)

    def _pixels(self, sheet: Sheet) -> np.ndarray:
        names, size = list(self.column_names[1:]), self.shape[1:]
        # A table that shares names with the training table must have them all: its order may be any.
        if not (sheet.form == "named" and any(map(sheet.find, names))):
            names = pixel_rows.pixel_columns(sheet, size, self.options)
        x = pixel_rows.as_matrix(sheet, names, self.options.decimal)
        return x if x.shape[1] == np.prod(self.shape) else pixel_rows.unflattened(x, size, sheet.origin)

    def from_builtin(self, x: np.ndarray, source: Builtin) -> np.ndarray:
        transform = self.for_images(source.name)
        if isinstance(transform, Framing) and source.frame:
            return transform.from_set(x, source.frame)
        channels, height, width = self.shape
        return np.ascontiguousarray(Resizing((channels, height, width)).from_array(x, None, source.name))
