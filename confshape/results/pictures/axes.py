"""The frame of a chart: scales, ticks, grid lines and a legend."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from confshape.results.formatting import is_rate
from confshape.results.pictures.drawing import FAINT, MARGIN, RULE, Drawing, Point, shorten, width

_ACROSS, _DOWN, _ROW = 440, 250, 24
_TOP = MARGIN + 56
# A ratio of largest to smallest value beyond which a plain scale would squeeze most of them together.
_WIDE = 30


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: list[tuple[float, str]]
    is_log: bool = False
    is_names: bool = False

    @classmethod
    def of_names(cls, names: Sequence[str]) -> "Axis":
        """The first name, at 0, stands at the top."""
        ticks = [(float(place), shorten(name, 64)) for place, name in enumerate(names)]
        return cls("", len(names) - 0.4, -0.6, ticks, is_names=True)

    @classmethod
    def of_numbers(cls, name: str, values: Iterable[float], whole: bool = False) -> "Axis":
        """Rates appear as percentages. `whole` is for counts, whose ticks have no fractions."""
        given = list(values)
        low, high, unit = min(given), max(given), 100 if is_rate(name) else 1
        title = shorten(name, 40) + (" (%)" if unit > 1 else "")
        if low > 0 and high > _WIDE * low and not whole:
            return cls._logarithmic(title, low, high, unit)
        return cls._linear(title, low, high, unit, whole)

    @classmethod
    def _logarithmic(cls, title: str, low: float, high: float, unit: int) -> "Axis":
        steps = (1, 2, 5) if high < 300 * low else (1,)
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        low, high = low / 1.2, high * 1.2
        marks = [s * 10.0**p for p in powers[:: len(powers) // 9 + 1] for s in steps]
        ticks = [(mark, f"{mark * unit:g}") for mark in marks if low <= mark <= high]
        return cls(f"{title}, log scale", low, high, ticks, is_log=True)

    @classmethod
    def _linear(cls, title: str, low: float, high: float, unit: int, whole: bool) -> "Axis":
        # A single value has no range to take a share of, and zero has no size either.
        room = 0.1 * abs(high) if math.isclose(low, high) else 0.05 * (high - low)
        room = room or 1 / unit
        low, high = low - room, high + room
        power = 10.0 ** math.floor(math.log10((high - low) / 7))
        step = next(s * power for s in (1, 2, 5, 10) if (high - low) / (s * power) <= 7.01)
        if whole:
            step = max(step, 1)
        marks = [k * step for k in range(math.ceil(low / step), math.floor(high / step) + 1)]
        return cls(title, low, high, [(mark, f"{mark * unit:.7g}") for mark in marks])

    def share(self, value: float) -> float:
        if self.is_log:
            return math.log(max(value, self.low) / self.low) / math.log(self.high / self.low)
        return min(1, max(0, (value - self.low) / (self.high - self.low)))


class Chart:
    """Draws its axes at once. `at` turns values into places on the drawing."""

    def __init__(self, drawing: Drawing, x: Axis, y: Axis) -> None:
        self.drawing, self._x, self._y = drawing, x, y
        widest = max((width(text, 11) for _, text in y.ticks), default=0)
        self._left = MARGIN + (22 if y.title else 0) + widest + 8
        self._down = _ROW * len(y.ticks) + 8 if y.is_names else _DOWN
        right, bottom = self._left + _ACROSS, _TOP + self._down
        for value, text in y.ticks:
            height = round(self.at(x.low, value)[1])
            drawing.line([(self._left, height), (right, height)], RULE)
            drawing.text(self._left - 8, height, text, 11, "end")
        for value, text in x.ticks:
            place = round(self.at(value, y.low)[0])
            drawing.line([(place, _TOP), (place, bottom)], RULE)
            drawing.text(place, bottom + 12, text, 11, "middle")
        drawing.line([(self._left, _TOP), (self._left, bottom), (right, bottom)], FAINT)
        drawing.text(self._left + _ACROSS / 2, bottom + 32, x.title, 12, "middle")
        drawing.text(MARGIN + 6, _TOP + self._down / 2, y.title, 12, "middle", upward=True)
        drawing.reach(right, bottom)

    def at(self, x: float, y: float) -> Point:
        return self._left + _ACROSS * self._x.share(x), _TOP + self._down * (1 - self._y.share(y))

    def places(self, values: Iterable[Point]) -> list[Point]:
        return [self.at(x, y) for x, y in values]

    def legend(self, entries: Iterable[tuple[str, str]]) -> None:
        """Each entry is a colour and its meaning."""
        x, y = MARGIN, self.drawing.height + 4
        for colour, meaning in entries:
            text = shorten(meaning, 60)
            if x > MARGIN and x + 16 + width(text, 11) > self._left + _ACROSS:
                x, y = MARGIN, y + 17
            self.drawing.dots([(x + 5, y)], colour)
            self.drawing.text(x + 15, y, text, 11)
            x += width(text, 11) + 32
