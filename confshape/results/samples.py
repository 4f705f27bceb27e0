"""The samples behind a confusion matrix, as small images or as a table's rows."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from confshape.data.splits import Splits

# For each (actual, predicted) cell: its samples' rows, first those that the most repeats got wrong.
Mistakes = dict[tuple[int, int], list[int]]
_LARGEST_SIDE, _MOST_COLUMNS = 64, 40


def by_cell(repeats: Sequence[list[list[int]]]) -> Mistakes:
    """Each repeat lists its wrong samples' rows, their actual classes and their predicted classes."""
    rows, actual, predicted = np.concatenate([np.array(each, np.int64) for each in repeats], axis=1)
    if not len(rows):
        return {}
    shape = (actual.max() + 1, predicted.max() + 1, rows.max() + 1)
    keys, times = np.unique(np.ravel_multi_index((actual, predicted, rows), shape), return_counts=True)
    ordered = np.unravel_index(keys[np.argsort(-times, kind="stable")], shape)
    found: Mistakes = {}
    for i, j, row in zip(*(each.tolist() for each in ordered), strict=True):
        found.setdefault((i, j), []).append(row)
    return found


@dataclass(frozen=True)
class Samples:
    splits: Splits

    @property
    def are_images(self) -> bool:
        return self.splits.preprocessing["kind"] != "table"

    @property
    def columns(self) -> list[str]:
        return [] if self.are_images else [each["name"] for each in self._encoding]

    def image(self, split: str, row: int) -> str:
        """A data URL of the sample as the network sees it."""
        x = self.splits.sets[split].x[row]
        is_colour = len(x) == 3
        picture, file = Image.fromarray(x.transpose(1, 2, 0) if is_colour else x[0]), io.BytesIO()
        picture.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
        kind = "jpeg" if is_colour else "png"
        picture.save(file, kind)
        return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"

    def cells(self, split: str, row: int) -> list[str]:
        """A table's row, with the scaling of its numbers and the flags for its categories undone."""
        features, cells = iter(self.splits.sets[split].x[row].tolist()), []
        for column in self._encoding:
            if "categories" in column:
                cells.append("".join(name for name in column["categories"] if next(features)))
                continue
            value = next(features) * column["scale"] + column["mean"]
            is_missing = column["marks_missing"] and next(features)
            # Single precision kept about five digits of the standardised value.
            digits = 4 - math.floor(math.log10(column["scale"]))
            cells.append("" if is_missing else f"{round(value, digits):z.10g}")
        return cells

    @property
    def _encoding(self) -> list[dict]:
        return self.splits.preprocessing["columns"][:_MOST_COLUMNS]
