"""LIBSVM files: on each line a label, then `index:value` for the values that are not 0."""

import codecs
import io
import re
from dataclasses import replace
from typing import Any

import numpy as np

from confshape.data.tables.columns import Numbers
from confshape.data.tables.records import checked_text
from confshape.data.tables.sheet import Sheet, check_size
from confshape.errors import InputError

_LABEL = "label"
_PAIR = re.compile(rb"(^|\r)[+-]?[\d.]+[ \t]+(qid:\d+[ \t]+)?\d+:[\d.+-]", re.MULTILINE)


def looks_like_libsvm(content: bytes) -> bool:
    return bool(_PAIR.search(content[:4096].removeprefix(codecs.BOM_UTF8)))


def read_libsvm(origin: str, content: bytes) -> Sheet:
    """Columns keep the file's own numbers, so two files agree whichever indices each of them uses."""
    content = checked_text(origin, content)
    try:
        x, y = _parse(content)
    except (ValueError, OverflowError) as error:
        line = _first_faulty(content.splitlines(keepends=True))
        raise InputError(
            f"{origin}, line {line}: expected a numeric label, then index:value pairs in rising order "
            f"({str(error)[:100]})."
        ) from None
    if not len(y):
        raise InputError(f"{origin}, line 1: the file is empty.")
    check_size(origin, *x.shape)
    first = 0 if (x.indices == 0).any() else 1
    sheet = Sheet.from_matrix(x.toarray(order="F")[:, first:], origin, first)

    def line_of(row: int) -> int:
        return [n for n, line in enumerate(content.splitlines(), 1) if line.partition(b"#")[0].strip()][row]

    columns = sheet.columns | {_LABEL: Numbers(y)}
    return replace(sheet, columns=columns, line_of=line_of, form="sparse", usual_label=_LABEL)


def _parse(content: bytes) -> tuple[Any, np.ndarray]:
    from sklearn.datasets import load_svmlight_file

    # It ends lines only at a line feed, and passes over blank ones.
    return load_svmlight_file(io.BytesIO(content.replace(b"\r", b"\n")), zero_based=True)


def _first_faulty(lines: list[bytes]) -> int:
    """scikit-learn does not say where it failed, so halve the lines until one is left."""
    low, high = 0, len(lines)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            _parse(b"".join(lines[low:middle]))
            low = middle
        except (ValueError, OverflowError):
            high = middle
    return high
