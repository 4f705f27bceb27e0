"""What a paper's experiment is to us: a shipped sweep file, and the figures to read from it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from confshape.papers.measures import Measured, Sweep


@dataclass(frozen=True)
class Figure:
    title: str
    # The number as the paper prints it, or what the paper says of it. Empty where it says nothing.
    paper: str
    measure: Callable[[Sweep], Measured]
    # Of how many runs the paper's number is the mean.
    runs: int = 1


@dataclass(frozen=True)
class Reduction:
    """A smaller form of an experiment that takes two cores more than half an hour."""

    about: str
    overrides: Mapping[str, Any]


@dataclass(frozen=True)
class Experiment:
    # The name of its shipped sweep file.
    example: str
    figures: Sequence[Figure]
    reduction: Reduction | None = None

    @property
    def name(self) -> str:
        return self.example.rpartition("/")[2]


@dataclass(frozen=True)
class Table:
    title: str
    headings: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Paper:
    title: str
    experiments: Sequence[Experiment]
    # The paper's larger tables, from those of its experiments that have results, each under its name.
    tables: Callable[[Mapping[str, Sweep]], Iterator[Table]]
