"""Predictions as CSV, JSON or plain text, in chunks, so that the whole output is never in memory."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
from pydantic_core import to_json
from rich.cells import cell_len

from confshape.data.inputs import Inputs
from confshape.results.formatting import metric, one_line
from confshape.results.spreadsheet import csv_text

_CHUNK_CELL_COUNT = 1 << 16
_SHOWN_CLASS_COUNT = 3


@dataclass(frozen=True, eq=False)
class Predictions:
    inputs: Inputs
    classes: Sequence[str]
    # Each sample's class name.
    labels: np.ndarray
    # [samples, classes]
    probabilities: np.ndarray


def iterate_csv(predictions: Predictions) -> Iterator[str]:
    """Yield a header, then a row for each sample. No text cell can start a spreadsheet formula."""
    yield csv_text([["input", "label", *(f"p({name})" for name in predictions.classes)]])
    template = ",".join(["%s"] * (2 + len(predictions.classes))) + "\r\n"
    for rows in _iterate_cells(predictions, _escape_csv_cell):
        yield "".join(map(template.__mod__, rows))


def iterate_json(predictions: Predictions, rule: str) -> Iterator[str]:
    """Yield one line with the document that `confshape.predict` returns.

    Raises:
        ValueError: A probability is NaN, which JSON cannot hold.
    """
    if np.isnan(predictions.probabilities).any():
        raise ValueError("Cannot write the predictions as JSON: the model returned NaN probabilities.")
    entries = ", ".join(json.dumps(name).replace("%", "%%") + ": %s" for name in predictions.classes)
    template = '{"input": %s, "label": %s, "probabilities": {' + entries + "}}"
    yield f'{{"labels": {json.dumps(predictions.classes)}, "rule": {json.dumps(rule)}, "predictions": ['
    for index, rows in enumerate(_iterate_cells(predictions, json.dumps)):
        yield (", " if index else "") + ", ".join(map(template.__mod__, rows))
    yield "]}\n"


def iterate_text(predictions: Predictions) -> Iterator[str]:
    """Yield aligned columns: the input, its label, and the probabilities of the most probable classes."""
    name_width = max(map(cell_len, chain(["input"], predictions.inputs.iterate_names(_escape_text))))
    used_labels = np.unique(predictions.labels).tolist()
    label_width = max(map(cell_len, ["label", *map(_escape_text, used_labels)]))
    yield f"{_pad_cell('input', name_width)}  {_pad_cell('label', label_width)}  probabilities\n"
    classes = [_escape_text(name) for name in predictions.classes]
    label_cells = [_pad_cell(name, label_width) for name in classes]
    for names, labels, probabilities in _iterate_chunks(predictions, _escape_text, range(len(classes))):
        rankings = np.argsort(-probabilities, kind="stable")[:, :_SHOWN_CLASS_COUNT].tolist()
        lines = []
        for name, label, row, ranking in zip(names, labels, probabilities.tolist(), rankings, strict=True):
            shown = dict.fromkeys([*filter(row.__getitem__, ranking), label])
            cells = ", ".join([f"{classes[index]}: {metric('', row[index])}" for index in shown])
            lines.append(f"{_pad_cell(name, name_width)}  {label_cells[label]}  {cells}\n")
        yield "".join(lines)


def _iterate_chunks[Label](
    predictions: Predictions, escape: Callable[[str], str], label_values: Sequence[Label]
) -> Iterator[tuple[Iterator[str], Iterator[Label], np.ndarray]]:
    """Yield the escaped input names, the labels' entries in `label_values`, and the probabilities."""
    names = predictions.inputs.iterate_names(escape)
    values_by_class = dict(zip(predictions.classes, label_values, strict=True))
    chunk_size = max(1, _CHUNK_CELL_COUNT // len(predictions.classes))
    for start in range(0, len(predictions.labels), chunk_size):
        rows = slice(start, start + chunk_size)
        labels = map(values_by_class.__getitem__, predictions.labels[rows].tolist())
        yield islice(names, chunk_size), labels, predictions.probabilities[rows]


def _iterate_cells(predictions: Predictions, escape: Callable[[str], str]) -> Iterator[Iterator[tuple]]:
    """Yield chunks of rows, each with the escaped input name and label, and the probabilities as text."""
    escaped_classes = [escape(name) for name in predictions.classes]
    for names, labels, probabilities in _iterate_chunks(predictions, escape, escaped_classes):
        # Like `repr`, `to_json` writes the shortest digits that read back exactly, but several times faster.
        columns = [to_json(column)[1:-1].decode().split(",") for column in probabilities.T.tolist()]
        yield zip(names, labels, *columns, strict=True)


def _escape_csv_cell(text: str) -> str:
    return csv_text([[text]]).removesuffix("\r\n")


def _escape_text(text: str) -> str:
    # A file name may hold bytes that are not UTF-8, and printing those would fail.
    return one_line(text.encode(errors="backslashreplace").decode())


def _pad_cell(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))
