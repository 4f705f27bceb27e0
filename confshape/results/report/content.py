"""The data that the report's script reads. Where not all of it fits, the best trials go first."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from confshape.methods.confusion import mistakes
from confshape.results import formatting
from confshape.results.findings import Findings
from confshape.results.leaderboard import Leaderboard, value
from confshape.results.pictures import gallery, matrix
from confshape.results.samples import Mistakes, Samples
from confshape.store.trial import Trial

# These keep a page under 10 MB. Each is enough for 1,000 trials with ten classes.
MATRIX_CELLS, DIFFERENCE_CELLS = 2_000_000, 450_000
SAMPLE_REFERENCES, SAMPLE_BYTES, METRIC_VALUES = 600_000, 3_000_000, 150_000
# The mistakes that are read to choose samples. More would take seconds.
_MISTAKES_READ = 2_000_000
# A small matrix takes as long to draw as if it had this many cells.
_OVERHEAD = 50
_MOST_PER_CELL, _FEWEST_PER_CELL = 60, 4


def content(findings: Findings) -> dict[str, Any]:
    result, board = findings.result, Leaderboard.of(findings.result)
    with_matrices = list(_within(findings.complete, MATRIX_CELLS))
    trials = {trial.number: _row(board, trial) for trial in result.ranking}
    for trial in with_matrices:
        own = {split: vars(matrix.confusion(trial, split, result.limits)) for split in trial.confusion}
        trials[trial.number] |= {"pictures": own, "confusion": trial.confusion}
    left = METRIC_VALUES
    for trial in result.ranking:
        left -= len(trial.metrics)
        names = list(trial.metrics) if left > 0 else board.columns
        trials[trial.number]["metrics"] = {n: text for n in names if (text := formatting.metric_of(trial, n))}
    pictures = {name: vars(each) for name, each in gallery.of_sweep(findings)}
    return {
        "columns": [*board.columns, "remark"],
        "trials": list(trials.values()),
        "split": findings.split,
        "pictures": {
            "pairs": [vars(each) for each in gallery.of_pairs(findings)],
            "front": [each for name, each in pictures.items() if name.startswith("pareto")],
            "sweep": [each for name, each in pictures.items() if not name.startswith("pareto")],
        },
        "differences": dict(_differences(with_matrices)),
        "samples": findings.samples and _Album(findings.samples).fill(findings, with_matrices),
    }


def _row(board: Leaderboard, trial: Trial) -> dict[str, Any]:
    return {
        "number": trial.number,
        "name": formatting.trial_name(trial),
        "state": trial.state,
        "reason": trial.reason,
        "cells": board.cells(trial),
        "values": [*(value(trial, name) for name in board.columns), board.remark(trial)],
        "parameters": {
            ".".join(path): formatting.parameter(each) for path, each in formatting.leaves(trial.parameters)
        },
        "splits": list(trial.confusion),
    }


def _cells(trial: Trial) -> int:
    return sum(len(each["labels"]) ** 2 + _OVERHEAD for each in trial.confusion.values())


def _within(trials: list[Trial], cells: int) -> Iterator[Trial]:
    for trial in trials:
        if cells <= 0:
            return
        cells -= _cells(trial)
        yield trial


def _differences(trials: list[Trial]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Every trial against the leader, then against the runner-up, and so on."""
    left = DIFFERENCE_CELLS
    for place, baseline in enumerate(trials):
        for trial in _within(trials[place + 1 :], left):
            left -= _cells(trial)
            for split in trial.confusion:
                if trial.is_comparable(baseline, split):
                    drawing = matrix.difference(trial, baseline, split)
                    yield f"{trial.number} {baseline.number} {split}", vars(drawing)


@dataclass
class _Album:
    """Holds each sample once, however many trials get it wrong."""

    samples: Samples
    _items: list[Any] = field(default_factory=list)
    _places: dict[tuple[str, int], int] = field(default_factory=dict)
    _bytes: int = 0

    def fill(self, findings: Findings, trials: list[Trial]) -> dict[str, Any]:
        """`cells` leads from a trial, a split and a cell to places in `items`."""
        left, unread, cells = SAMPLE_REFERENCES, _MISTAKES_READ, {}
        share = SAMPLE_REFERENCES // max(1, sum(map(_cells, trials)))
        for trial in trials:
            most = _MOST_PER_CELL if trial is trials[0] else min(_MOST_PER_CELL, max(_FEWEST_PER_CELL, share))
            own = {split: self._add(split, each, most) for split, each in findings.mistakes(trial).items()}
            cells[trial.number] = own
            left -= sum(len(places) for each in own.values() for places in each.values())
            unread -= sum(mistakes(np.array(each["counts"]))[0] for each in trial.confusion.values())
            if left <= 0 or unread <= 0:
                break
        return {"columns": self.samples.columns, "items": self._items, "cells": cells}

    def _add(self, split: str, wrong: Mistakes, most: int) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {f"{i} {j}": [] for i, j in wrong}
        # One sample from each cell in turn, so that no cell is left empty when space runs out.
        cells = list(zip(found.values(), wrong.values(), strict=True))
        for turn in range(most):
            cells = [(places, rows) for places, rows in cells if turn < len(rows)]
            for places, rows in cells:
                if (place := self._place(split, rows[turn])) is not None:
                    places.append(place)
        return found

    def _place(self, split: str, row: int) -> int | None:
        if (split, row) not in self._places and self._bytes < SAMPLE_BYTES:
            shown = (self.samples.image if self.samples.are_images else self.samples.cells)(split, row)
            self._places[split, row] = len(self._items)
            self._items.append([row, shown])
            self._bytes += len(str(shown))
        return self._places.get((split, row))
