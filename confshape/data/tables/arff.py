"""Weka's ARFF files. SciPy's reader takes neither accents nor string attributes, and names no lines."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from confshape.data.names import name_of
from confshape.data.tables.columns import Texts
from confshape.data.tables.records import Body, Dialect, checked_text, lines_of, offset_below
from confshape.data.tables.sheet import Sheet, check_names
from confshape.errors import InputError

_WORD = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|"""
_ATTRIBUTE = re.compile(
    rf"@attribute\s+({_WORD}[^\s{{]+)\s*(?:\{{(.*)\}}|(numeric|real|integer|string|date)\b.*)\s*(%.*)?",
    re.IGNORECASE,
)
_VALUE = re.compile(rf"\s*({_WORD}[^,\s][^,]*)")
_OPENING_QUOTE = re.compile(rb"""[,\r\n] *(['"])""")
_COMMENT = re.compile(rb"(?<![^\r\n])[ \t]*%[^\r\n]*")


class _Attribute(NamedTuple):
    name: str
    # Empty unless it is nominal.
    values: frozenset[str]
    is_numeric: bool


def read_arff(origin: str, content: bytes) -> Sheet:
    content = checked_text(origin, content)
    content = _COMMENT.sub(b"", content) if b"%" in content else content
    attributes, skipped = _header(origin, content)
    check_names(origin, [each.name for each in attributes])
    body = Body(origin, content, skipped, Dialect(",", _quote(content, skipped), "\\"))
    columns = {
        attribute.name: replace(_with_blanks(column), is_categorical=bool(attribute.values))
        for attribute, column in zip(attributes, body.columns(len(attributes)), strict=True)
    }
    last = attributes[-1]
    rows = len(columns[last.name].codes)
    sheet = Sheet(origin, {**columns}, rows, body.line_of, usual_label=last.name if last.values else None)
    for attribute in attributes:
        _check(sheet, attribute)
    return sheet


def _header(origin: str, content: bytes) -> tuple[list[_Attribute], int]:
    """The attributes, and the number of the line that says @data."""
    attributes, start = [], 0
    for number, line in enumerate(map(str.strip, lines_of(content)), 1):
        if start and line.startswith("{"):
            raise InputError(
                f"{origin}, line {number}: sparse ARFF is not read. Save it dense, or as LIBSVM."
            )
        if start and line:
            break
        if found := _ATTRIBUTE.fullmatch(line):
            values = frozenset(name_of(_unquoted(value)) for value in _VALUE.findall(found[2] or ""))
            is_numeric = (found[3] or "").lower() in ("numeric", "real", "integer")
            attributes.append(_Attribute(_unquoted(found[1]), values, is_numeric))
        elif line.lower().startswith("@data") and attributes:
            start = number
        elif line and not line.lower().startswith("@relation"):
            raise InputError(
                f"{origin}, line {number}: expected an @attribute that is numeric, nominal, a string or "
                f"a date, or else @data; found {line[:60]!r}."
            )
    if not start:
        raise InputError(f"{origin}: the file is empty or truncated: it has no @data line.")
    return attributes, start


def _unquoted(word: str) -> str:
    word = word.strip()
    return re.sub(r"\\(.)", r"\1", word[1:-1]).strip() if word[0] in "'\"" else word


def _quote(content: bytes, skipped: int) -> str:
    """The kind of quote that first opens a value. Weka writes single ones, and R double ones."""
    start = offset_below(content, skipped)
    # This is far quicker than the pattern, which would have to pass over all of a file without quotes.
    if content.find(b'"', start) < 0:
        return "'"
    found = _OPENING_QUOTE.search(content, start - 1)
    return found[1].decode() if found else "'"


def _with_blanks(column: Texts) -> Texts:
    """A question mark is a missing value in every column, the classes' included."""
    import pyarrow.compute as pc

    return replace(column, levels=pc.if_else(pc.equal(column.levels, "?"), "", column.levels))


def _check(sheet: Sheet, attribute: _Attribute) -> None:
    column = sheet[attribute.name]
    if attribute.is_numeric and (faulty := np.isinf(column.numbers("."))).any():
        raise InputError(f"{sheet.cell(attribute.name, int(faulty.argmax()))} is not a finite number.")
    if attribute.values:
        coded = column.coded()
        if unknown := [name for name in coded.names if name and name not in attribute.values]:
            cell = sheet.cell(attribute.name, coded.first(unknown[0]))
            raise InputError(f"{cell} is not among the values that its @attribute line lists.")
