"""Paints a drawing as a PNG file. A sweep paints thousands, which is too many for matplotlib."""

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from confshape.results.pictures.drawing import PAPER, Anchor, Drawing, Point, Style, font, width

# Pillow does not smooth lines, so they are drawn this many times as large, and shrunk.
_FINE = 3


def png(drawing: Drawing) -> bytes:
    painter = _Painter(Image.new("RGB", (drawing.width, drawing.height), PAPER))
    for kind, *values in drawing.shapes:
        getattr(painter, kind)(*values)
    file = io.BytesIO()
    painter.page.save(file, "PNG", compress_level=1)
    return file.getvalue()


class _Painter:
    def __init__(self, page: Image.Image) -> None:
        self.page = page

    def text(
        self, x: int, y: int, text: str, size: int, anchor: Anchor, bold: bool, colour: str, upward: bool
    ) -> None:
        mask, along = _lettering(text, size, bold), {"start": 0, "middle": 0.5, "end": 1}[anchor]
        if upward:
            mask = mask.transpose(Image.Transpose.ROTATE_90)
        across, down = (0.5, 1 - along) if upward else (along, 0.5)
        self.page.paste(colour, (x - int(across * mask.width), y - int(down * mask.height)), mask)

    def tiles(
        self,
        corner: Sequence[int],
        cell: Sequence[int],
        palette: Sequence[Style],
        styles: list[list[int]],
        texts: list[list[str]],
        size: int,
        is_matrix: bool,
    ) -> None:
        (left, top), (across, down) = corner, cell
        gap = 1 if min(cell) > 5 else 0
        for row, column in np.ndindex(len(styles), len(styles[0])):
            x, y, (fill, ink) = left + column * across, top + row * down, palette[styles[row][column]]
            self.page.paste(fill, (x + gap, y + gap, x + across, y + down))
            lines = texts[row][column].splitlines() if texts else []
            for index, line in enumerate(lines):
                middle = y + down // 2 + round((index - (len(lines) - 1) / 2) * (size + 2))
                own_size = size - 2 if index else size
                self.text(x + across // 2, middle, line, own_size, "middle", False, ink, False)

    def line(self, points: list[Point], colour: str, thickness: float) -> None:
        with self._smooth(points, colour, thickness) as (pen, fine):
            pen.line(fine, 255, round(thickness * _FINE), "curve")

    def dots(self, points: list[Point], colour: str, radius: float, trials: list[int]) -> None:
        if points:
            with self._smooth(points, colour, radius) as (pen, fine):
                for centre in fine:
                    pen.circle(centre, radius * _FINE, 255)

    def image(self, x: int, y: int, side: int, address: str) -> None:
        sample = Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2])))
        self.page.paste(
            ImageOps.pad(sample.convert("RGB"), (side, side), Image.Resampling.NEAREST, PAPER), (x, y)
        )

    @contextmanager
    def _smooth(
        self, points: list[Point], colour: str, border: float
    ) -> Iterator[tuple[ImageDraw.ImageDraw, list[tuple[float, float]]]]:
        """A pen on an enlarged mask around the points, and their places on it."""
        places = np.array(points)
        corner = (places.min(0) - border - 1).astype(int)
        across, down = ((places.max(0) + border + 2 - corner).astype(int) * _FINE).tolist()
        mask = Image.new("L", (across, down))
        yield ImageDraw.Draw(mask), [(x, y) for x, y in ((places - corner) * _FINE + 1).tolist()]
        self.page.paste(colour, tuple(corner.tolist()), mask.reduce(_FINE))


@lru_cache(maxsize=8192)
def _lettering(text: str, size: int, bold: bool) -> Image.Image:
    face = font(size, bold)
    mask = Image.new("L", (width(text, size, bold), sum(face.getmetrics())))
    ImageDraw.Draw(mask).text((0, 0), text, fill=255, font=face)
    return mask
