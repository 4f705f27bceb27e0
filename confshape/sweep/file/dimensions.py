"""The values that one swept parameter can take."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any


@dataclass(frozen=True)
class Choice:
    values: tuple[Any, ...]

    @property
    def size(self) -> float:
        return len(self.values)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values)

    def extremes(self) -> tuple[Any, ...]:
        return self.values

    def quantile(self, share: float) -> Any:
        return self.values[int(share * len(self.values))]


@dataclass(frozen=True)
class Range:
    """Holds whole numbers when its ends are `int`s."""

    low: float
    high: float
    log: bool
    step: float | None

    @property
    def size(self) -> float:
        if self.step is None:
            return math.inf
        return int((exact(self.high) - exact(self.low)) / exact(self.step)) + 1

    def at(self, index: int) -> float:
        # Decimal steps give the 0.3 that the user means, not 0.30000000000000004.
        return type(self.low)(exact(self.low) + index * exact(self.step or 0))

    def __iter__(self) -> Iterator[float]:
        return map(self.at, range(int(self.size)))

    def extremes(self) -> tuple[float, ...]:
        return self.low, self.high

    def quantile(self, share: float) -> float:
        if self.log:
            return type(self.low)(self.low * (self.high / self.low) ** share)
        return (
            self.low + share * (self.high - self.low)
            if self.step is None
            else self.at(int(share * self.size))
        )


def exact(number: float) -> Decimal:
    return Decimal(repr(number))
