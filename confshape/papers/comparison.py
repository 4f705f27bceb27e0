"""The papers' figures and ours, side by side."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from scipy.special import stdtrit

from confshape.papers.experiment import Experiment, Paper, Table
from confshape.papers.measures import Measured, Sweep, attempt

_NUMBER = re.compile(r"(\d+(?:\.(\d+))?)(?: %| points)?")
_HEADINGS = ["Figure", "Paper", "Ours", "Agrees", "Command"]


@dataclass(frozen=True)
class Row:
    experiment: str
    figure: str
    paper: str
    ours: Measured | None
    # By how much the experiment was reduced, if it was.
    reduced: str | None
    paper_runs: int = 1

    @property
    def command(self) -> str:
        return f"confshape reproduce {self.experiment}" + (" --reduced" if self.reduced else "")

    @property
    def agrees(self) -> bool | None:
        """Whether the paper's number could come from more of our runs: a 95 % prediction interval holds it.

        None if the paper gives no number, or if ours comes from a single run or a reduced experiment.
        """
        number, ours = _NUMBER.fullmatch(self.paper), self.ours
        if not number or ours is None or ours.spread is None or ours.runs < 2 or self.reduced:
            return None
        rounding = 0.5 * 10.0 ** -len(number[2] or "")
        reach = stdtrit(ours.runs - 1, 0.975) * ours.spread * math.sqrt(1 / self.paper_runs + 1 / ours.runs)
        return bool(abs(float(number[1]) - ours.value) <= reach + rounding)

    def cells(self, with_command: bool) -> list[str]:
        ours = f"{self.ours or 'no result'}" + (" (reduced)" if self.reduced else "")
        agrees = {True: "yes", False: "NO", None: ""}[self.agrees]
        return [self.figure, self.paper, ours, agrees, f"`{self.command}`" if with_command else ""]


@dataclass(frozen=True)
class Section:
    """One paper's part of the comparison."""

    title: str
    rows: list[Row]
    details: list[Table]

    @classmethod
    def of(cls, paper: Paper, sweeps: Mapping[str, Sweep], reduced: bool) -> "Section":
        done = [each for each in paper.experiments if each.name in sweeps]
        rows = [row for each in done for row in _rows(each, sweeps[each.name], reduced)]
        with_results = {name: sweep for name, sweep in sweeps.items() if sweep.has_results}
        return cls(paper.title, rows, list(paper.tables(with_results)))

    @property
    def summary(self) -> Table:
        before = [None, *(row.experiment for row in self.rows)]
        cells = [row.cells(row.experiment != last) for row, last in zip(self.rows, before, strict=False)]
        return Table(self.title, _HEADINGS, cells)

    @property
    def notes(self) -> list[str]:
        reduced = {row.experiment: row.reduced for row in self.rows if row.reduced}
        return [f"`{name}` is reduced to {about}." for name, about in reduced.items()]


@dataclass(frozen=True)
class Comparison:
    sections: list[Section]

    @property
    def incomplete(self) -> list[str]:
        """The experiments that lack a figure, because trials failed."""
        rows = [row for section in self.sections for row in section.rows]
        return list(dict.fromkeys(row.experiment for row in rows if row.ours is None))

    def to_markdown(self) -> str:
        blocks: list[str] = []
        for section in self.sections:
            blocks += [_markdown(section.summary, "##"), *section.notes]
            blocks += [_markdown(table, "###") for table in section.details]
        return "\n\n".join(blocks) + "\n"

    def to_json(self) -> dict[str, Any]:
        return {
            "figures": [
                asdict(row) | {"agrees": row.agrees, "command": row.command}
                for section in self.sections
                for row in section.rows
            ],
            "tables": [asdict(table) for section in self.sections for table in section.details],
        }


def _rows(experiment: Experiment, sweep: Sweep, reduced: bool) -> Iterator[Row]:
    about = experiment.reduction.about if reduced and experiment.reduction else None
    for figure in experiment.figures:
        ours = attempt(partial(figure.measure, sweep))
        yield Row(experiment.name, figure.title, figure.paper, ours, about, figure.runs)


def _markdown(table: Table, level: str) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (table.headings, *table.rows)]
    return "\n".join([f"{level} {table.title}", "", lines[0], "|---" * len(table.headings) + "|", *lines[1:]])
