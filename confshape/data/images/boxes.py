"""Finds the box that a character stands in: a form's field, or a dark picture with a light margin."""

import numpy as np

# How much of a blot's outline, and of the rectangle nearest to it, the two must share. An ellipse has 0.85.
_RECTANGULAR = 0.95
# A blot that fills more of its outline is the picture's ground, and the character is a hole in it.
_SOLID = 0.65
# Smaller than this, the built-in sets hold digits that are rectangles themselves.
_LEAST_SIDE = 20
# What spans less of a box is a dot or a pinhole, and no character.
_LEAST_SPAN = 0.2


def inside_of_box(strokes: np.ndarray) -> tuple[slice, slice] | None:
    """The rows and columns within a box around the character, if `strokes` holds one."""
    from scipy import ndimage

    blots, _ = ndimage.label(strokes, np.ones((3, 3)))
    extents = [blots[place].size for place in ndimage.find_objects(blots)]
    if not extents:
        return None
    widest = blots == np.argmax(extents) + 1
    outline = ndimage.binary_fill_holes(widest)
    box, hole = _rectangle(outline), outline & ~widest
    if box is None:
        return None
    if widest.sum() > _SOLID * outline.sum():
        return _inset(box) if _spans(hole, box) and not _is_square_digit(hole, box) else None
    inner = _rectangle(hole)
    return _inset(inner) if inner and _spans(hole & strokes, box) else None


def _spans(content: np.ndarray, box: tuple[slice, slice]) -> bool:
    return bool(content[box].any(1).mean() >= _LEAST_SPAN)


def _is_square_digit(hole: np.ndarray, box: tuple[slice, slice]) -> bool:
    """A square nought or eight has wide rectangular holes. A one on a dark ground is a narrow one."""
    from scipy import ndimage

    holes, _ = ndimage.label(hole)
    (_, columns), overlap = _fit(holes == np.bincount(holes[hole]).argmax())
    return overlap >= _RECTANGULAR and columns.stop - columns.start > (box[1].stop - box[1].start) / 4


def _fit(shape: np.ndarray) -> tuple[tuple[slice, slice], float]:
    """The rectangle that its long rows and columns span, and their intersection over union."""
    rows, columns = (np.flatnonzero(sums > sums.max() / 2) for sums in (shape.sum(1), shape.sum(0)))
    place = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
    shared = shape[place].sum()
    return place, shared / (shape[place].size + shape.sum() - shared)


def _rectangle(shape: np.ndarray) -> tuple[slice, slice] | None:
    if not shape.any():
        return None
    place, overlap = _fit(shape)
    return place if overlap >= _RECTANGULAR and min(shape[place].shape) >= _LEAST_SIDE else None


def _inset(place: tuple[slice, slice]) -> tuple[slice, slice]:
    """Leaves out the blurred or slightly tilted edge."""
    rows, columns = place
    margin = 1 + min(each.stop - each.start for each in place) // 40
    return slice(rows.start + margin, rows.stop - margin), slice(
        columns.start + margin, columns.stop - margin
    )
