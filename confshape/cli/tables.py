"""Tables and confusion matrices as text."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import JustifyMethod
from rich.table import Table
from rich.text import Text

from confshape.results.formatting import one_line

# With more classes than this, zeros would hide the errors.
_MOST_WITH_ZEROS = 20


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]], justify: JustifyMethod = "right") -> Table:
    found = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in headings:
        # A narrow terminal folds a cell; it never cuts digits off.
        found.add_column(one_line(heading).replace("/", "\n", 1), justify=justify, overflow="fold")
    for row in rows:
        found.add_row(*map(str, row))
    return found


def columns(rows: Sequence[Sequence[Any]], align: str) -> str:
    """Plain lines: a Rich table takes seconds for 10,000 rows, and squeezes a wide matrix past reading."""
    return "\n".join("  ".join(row).rstrip() for row in _padded(rows, align))


def matrix(labels: list[str], counts: list[list[int]], form: str = "d") -> Text:
    """With type I and II totals. In a terminal the diagonal is dim, and the worst errors are bold."""
    errors = [[n * (i != j) for j, n in enumerate(row)] for i, row in enumerate(counts)]
    missed, zero = list(map(sum, errors)), "0" if len(labels) <= _MOST_WITH_ZEROS else "."
    numbers = [[*row, total] for row, total in zip(counts, missed, strict=True)]
    numbers.append([*map(sum, zip(*errors, strict=True)), sum(missed)])
    rows = [["actual \\ predicted", *labels, "type I"]]
    for name, values in zip([*labels, "type II"], numbers, strict=True):
        rows.append([name, *(format(value, form) if value else zero for value in values)])
    worst, text = max(abs(n) for row in errors for n in row), Text()
    for i, row in enumerate(_padded(rows, ">"), -1):
        for j, cell in enumerate(row, -1):
            is_count = 0 <= i < len(labels) and 0 <= j < len(labels)
            text.append("  " if j >= 0 else "").append(cell, _style(errors[i][j], worst) if is_count else "")
        text.append("\n")
    text.rstrip()
    return text


def _style(errors: int, worst: int) -> str:
    if not errors:
        return "dim"
    return "bold reverse" if 2 * abs(errors) > worst else ""


def _padded(rows: Sequence[Sequence[Any]], align: str) -> list[list[str]]:
    cells = [[one_line(str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return [
        [
            f"{cell:{align}{width + len(cell) - cell_len(cell)}}"
            for cell, width in zip(row, widths, strict=True)
        ]
        for row in cells
    ]
