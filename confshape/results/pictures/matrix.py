"""A confusion matrix in which only the errors are shaded, and its difference from another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from confshape.results import formatting
from confshape.results.pictures.drawing import BLUES, FAINT, INK, MARGIN, ORANGES, Drawing, shorten, width
from confshape.store.trial import Matrix, Trial

_PLAIN = (("#f7f7f7", "#8c8c8c"), ("#ebebeb", INK), ("#d9d9d9", FAINT))
_EMPTY, _GREY, _CORRECT = range(3)
_GAP = 6
_MOST_SMALL = 20
# Beyond this many classes the cells shrink, and only their colour is shown.
_MOST_NUMBERED = 120
_TOTALS = (
    "Type I: samples of the class that were called something else.",
    "Type II: other samples that were called the class.",
)
Limits = Sequence[dict[str, Any]]


@dataclass(frozen=True)
class _Grid:
    """Where the cells lie, the size of their type, and how their numbers are written."""

    classes: int
    cell: int
    font: int
    left: int
    top: int
    # The width of the column of type I totals.
    totals: int
    form: str

    @property
    def right(self) -> int:
        return self.left + self.classes * self.cell + _GAP

    @property
    def bottom(self) -> int:
        return self.top + self.classes * self.cell + _GAP

    @property
    def labelled(self) -> range:
        """The classes that there is room to name."""
        return range(0, self.classes, math.ceil((self.font + 4) / self.cell))

    def x(self, column: float) -> int:
        return int(self.left + column * self.cell)

    def y(self, row: float) -> int:
        return int(self.top + row * self.cell)


def confusion(trial: Trial, split: str, limits: Limits = ()) -> Drawing:
    labels, counts = _read(trial.confusion[split])
    drawing = Drawing.titled(f"Trial {trial.number}: {split}", formatting.wrong(trial, split))
    grid = _draw(drawing, labels, counts, "d")
    missed, sizes = _errors(counts).sum(1).tolist(), counts.sum(1).tolist()
    right = grid.right + grid.totals + _GAP + width("100.0 %", grid.font)
    for row in grid.labelled:
        if sizes[row]:
            share = f"{100 * missed[row] / sizes[row]:.1f} %"
            drawing.text(right, grid.y(row + 0.5), share, grid.font, "end")
    for limit in limits:
        _frame(drawing, grid, labels, limit)
    marked = [f"Framed, {formatting.against_limit(trial.confusion[split], limit)}." for limit in limits]
    drawing.notes(["Orange: errors, darker where there are more. Grey diagonal: correct.", *_TOTALS, *marked])
    return drawing


def difference(trial: Trial, baseline: Trial, split: str) -> Drawing:
    """The two must have the same classes."""
    labels, counts = _read(trial.confusion[split])
    change = counts - _read(baseline.confusion[split])[1]
    more = int(_errors(change).sum())
    amount = f"{abs(more):,} {'more' if more > 0 else 'fewer'}" if more else "As many"
    drawing = Drawing.titled(
        f"Trial {trial.number} minus trial {baseline.number}: {split}", f"{amount} errors in all"
    )
    _draw(drawing, labels, change, "+d")
    drawing.notes([f"Orange, +: trial {trial.number} has more errors. Blue, -: it has fewer.", *_TOTALS])
    return drawing


def _read(matrix: Matrix) -> tuple[list[str], np.ndarray]:
    return matrix["labels"], np.array(matrix["counts"], np.int64)


def _errors(counts: np.ndarray) -> np.ndarray:
    return counts - np.diag(counts.diagonal())


def _draw(drawing: Drawing, labels: list[str], counts: np.ndarray, form: str) -> _Grid:
    names, errors = [shorten(label, 28) for label in labels], _errors(counts)
    classes = len(names)
    font = 16 if classes <= 4 else 13 if classes <= _MOST_SMALL else 10
    largest = max(np.abs(counts).max(), np.abs(errors.sum(0)).max())
    cell = max(width(format(largest, form), font) + _GAP + font // 4, font + 8, min(96, 380 // classes))
    cell = max(1, 2400 // classes) if classes > _MOST_NUMBERED else cell
    widest = max(width(name, font) for name in names)
    upward = widest > cell - _GAP
    left = MARGIN + max(24 + widest, width("Type II", 13, True)) + _GAP
    top = MARGIN + 72 + (widest if upward else font + 2) + _GAP
    totals = max(width("Type I", 13, True), width(format(np.abs(errors).sum(), form), font) + 2 * _GAP)
    grid = _Grid(classes, cell, font, left, top, totals, form)

    drawing.text(grid.x(classes / 2), MARGIN + 60, "Predicted", 13, "middle", bold=True)
    drawing.text(MARGIN + 8, grid.y(classes / 2), "Actual", 13, "middle", bold=True, upward=True)
    for index in grid.labelled:
        drawing.text(left - _GAP, grid.y(index + 0.5), names[index], font, "end")
        y = top - _GAP - (0 if upward else font // 2)
        drawing.text(
            grid.x(index + 0.5), y, names[index], font, "start" if upward else "middle", upward=upward
        )
    _draw_cells(drawing, grid, counts, errors)
    _draw_totals(drawing, grid, errors)
    return grid


def _draw_cells(drawing: Drawing, grid: _Grid, counts: np.ndarray, errors: np.ndarray) -> None:
    # A scale of at least ten keeps a lone mistake from looking as grave as a pile of them.
    size = np.abs(errors)
    shade = np.rint((len(ORANGES) - 1) * (size - 1) / max(size.max() - 1, 9)).astype(int)
    large = grid.classes > _MOST_SMALL
    # In a large matrix, every fifth row and column leads the eye to its name, and zeros would hide errors.
    guide = large & (np.arange(grid.classes) % 5 == 0)
    blank = np.where(guide | guide[:, None], _GREY, _EMPTY)
    orange, blue = len(_PLAIN) + shade, len(_PLAIN) + len(ORANGES) + shade
    styles = np.select([errors > 0, errors < 0], [orange, blue], blank)
    np.fill_diagonal(styles, _CORRECT)
    texts = _texts(counts, grid, "" if large else "0")
    palette = _PLAIN + ORANGES + (BLUES if (errors < 0).any() else ())
    cell = (grid.cell, grid.cell)
    drawing.tiles((grid.left, grid.top), cell, palette, styles.tolist(), texts, grid.font, is_matrix=True)


def _texts(values: np.ndarray, grid: _Grid, zero: str = "0") -> list[list[str]]:
    if grid.classes > _MOST_NUMBERED:
        return []
    return [[format(value, grid.form) if value else zero for value in row] for row in values.tolist()]


def _draw_totals(drawing: Drawing, grid: _Grid, errors: np.ndarray) -> None:
    drawing.text(grid.right + grid.totals // 2, grid.top - _GAP - 7, "Type I", 13, "middle", bold=True)
    drawing.text(grid.left - _GAP, grid.bottom + grid.font // 2 + 8, "Type II", 13, "end", bold=True)
    for corner, cell, sums in (
        ((grid.right, grid.top), (grid.totals, grid.cell), errors.sum(1, keepdims=True)),
        ((grid.left, grid.bottom), (grid.cell, grid.font + 16), errors.sum(0, keepdims=True)),
    ):
        # Where there is no room for numbers, the shade tells the totals.
        shades = np.abs(sums) * (len(ORANGES) - 1) // max(np.abs(sums).max(), 10)
        texts = _texts(sums, grid)
        palette, styles = (_PLAIN, np.full_like(sums, _GREY)) if texts else (ORANGES, shades)
        drawing.tiles(corner, cell, palette, styles.tolist(), texts, grid.font)


def _frame(drawing: Drawing, grid: _Grid, labels: list[str], limit: dict[str, Any]) -> None:
    """Marks the cell or total that a limit is about."""
    row, column = (labels.index(limit[key]) if key in limit else None for key in ("actual", "predicted"))
    x, across = (grid.right, grid.totals) if column is None else (grid.x(column), grid.cell)
    y, down = (grid.bottom, grid.font + 16) if row is None else (grid.y(row), grid.cell)
    drawing.frame(x, y, across, down)
