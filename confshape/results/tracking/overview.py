"""What a sweep's summary run should hold. It is plain JSON; the pictures are painted where it is logged."""

import hashlib
import json
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from confshape.results.findings import Findings
from confshape.results.leaderboard import Leaderboard
from confshape.results.pictures import gallery
from confshape.results.spreadsheet import csv_text

_ROWS = 10
_MISTAKES_PER_CELL = 60
# MLflow's limit on a tag, in characters, less a little.
_LONGEST_NOTE = 7900
# Pictures that hold the user's data, which stays on this machine.
PRIVATE = ("mistakes",)


@dataclass(frozen=True)
class Overview:
    headline: str
    state: str
    sweep: str
    commands: list[str]
    advice: Sequence[Sequence[str]]
    # The leaderboard's headings and its first rows. A row starts with its trial's number.
    table: list[list[str]]
    files: dict[str, str]
    # The fields of each `Drawing`.
    pictures: dict[str, dict[str, Any]]

    @classmethod
    def of(cls, findings: Findings) -> "Overview":
        result, board = findings.result, Leaderboard.of(findings.result)
        report = f"confshape report {shlex.quote(result.name)}"
        pictures = [*gallery.of_featured(findings), *gallery.of_sweep(findings)]
        # The front comes first, since the choice is made on it.
        pictures.sort(key=lambda named: not named[0].startswith("pareto"))
        return cls(
            findings.headline,
            result.state,
            result.heading,
            [*filter(None, [findings.command]), report],
            findings.advice,
            [[*board.columns, ""], *map(board.cells, board.trials[:_ROWS])],
            {"leaderboard.csv": board.to_csv(), **_wrong_rows(findings)},
            {name: vars(drawing) for name, drawing in pictures},
        )

    @property
    def name(self) -> str:
        return f"Summary: {self.headline[0].lower()}{self.headline[1:]}"

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(vars(self), sort_keys=True).encode()).hexdigest()[:16]

    def note(self, run_address: Callable[[str], str | None], picture_address: Callable[[str], str]) -> str:
        """The run's description, in Markdown. It ends where MLflow would cut it."""
        note = ""
        for part in self._parts(run_address, picture_address):
            if len(note) + len(part) > _LONGEST_NOTE:
                break
            note += part
        return note

    def _parts(
        self, run_address: Callable[[str], str | None], picture_address: Callable[[str], str]
    ) -> Iterator[str]:
        yield from (f"- **{_text(question)}** &middot; {_text(answer)}\n" for question, answer in self.advice)
        # Inside <code>, MLflow would show the character references as they are.
        yield "\n" + "<br>".join(f"<samp>{_text(command)}</samp>" for command in self.commands) + "\n\n"
        pictures = [f"![{name}]({picture_address(name)}) " for name in self.pictures]
        yield from pictures[:2]
        headings, *rows = self.table
        yield f"\n\n{_text(self.sweep)}\n\n{_row(list(map(_text, headings)))}|{'---|' * len(headings)}\n"
        for number, *cells in rows:
            link = f"[{number}]({address})" if (address := run_address(number)) else number
            yield _row([link, *map(_text, cells)])
        yield "\n"
        yield from pictures[2:]


def _wrong_rows(findings: Findings) -> dict[str, str]:
    """A table has no images, so its mistakes are listed."""
    trial, split, samples = findings.featured, findings.split, findings.samples
    if not (trial and split and samples) or samples.are_images:
        return {}
    labels, cells = trial.confusion[split]["labels"], findings.mistakes(trial).get(split, {})
    rows = (
        [row, labels[i], labels[j], *samples.cells(split, row)]
        for (i, j), own in cells.items()
        for row in own[:_MISTAKES_PER_CELL]
    )
    return {"mistakes.csv": csv_text([["sample", "actual", "predicted", *samples.columns], *rows])}


def _row(cells: list[str]) -> str:
    # MLflow sets a table's cells edge to edge.
    return f"| {'&emsp;| '.join(cells)} |\n"


def _text(text: str) -> str:
    """As character references, which Markdown leaves alone."""
    special = r"(?i)[^\w ,./%=±'-]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\."
    return re.sub(special, lambda match: f"&#{ord(match[0])};", text)
