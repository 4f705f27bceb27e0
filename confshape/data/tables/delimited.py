"""CSV and TSV files as people save them: finds the separator and the header, below any title."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice, zip_longest

from confshape.data.tables.columns import MISSING, Texts
from confshape.data.tables.records import Body, Dialect, OpenQuote, Record, checked_text, lines_of
from confshape.data.tables.sheet import LABEL_NAMES, Sheet, check_names, is_row_number, key_of, numbered
from confshape.errors import InputError

# A comma comes late, since beside a tab or a semicolon it is a decimal mark or part of a text.
_DELIMITERS = "\t;,|"
_HEAD_LINES = 100
# A row of data may well be 0, 1, 2, but hardly counts further than this.
_LONGEST_CHANCE_RUN = 8
_NUMBER = re.compile(r"[+-]?[\d.,]*\d[.,]?(e[+-]?\d+)?", re.IGNORECASE)


def read_delimited(origin: str, content: bytes, expected: Iterable[str], keeps_empty: bool = False) -> Sheet:
    """`expected` are names that the header may hold, by which it is told from a title."""
    content = checked_text(origin, content)
    head = list(islice(lines_of(content), _HEAD_LINES))
    readings = {dialect: _records(head, dialect) for dialect in map(Dialect, _DELIMITERS)}
    dialect = max(readings, key=lambda each: _evenness(readings[each]))
    if not (records := readings[dialect] or readings[Dialect(",")]):
        raise InputError(f"{origin}, line 1: the file is empty, or holds no table.")
    start, has_header = _start(records, set(map(key_of, expected)))
    top, rows = records[start], records[start + 1 if has_header else start :]
    width = _usual_width(rows or records)[1]
    skipped = top.last_line if has_header else top.first_line - 1
    body = Body(origin, content, skipped, dialect, keeps_empty)
    names = top.cells if has_header else numbered(width)
    place = f"{origin}, line {top.first_line}"
    check_names(place, names)
    columns = body.columns(max(width, *(count for count, name in enumerate(names, 1) if name)))
    named = _named(place, names, columns)
    return Sheet(
        origin, {**named}, len(columns[0].codes), body.line_of, "named" if has_header else "numbered"
    )


def _records(head: list[str], dialect: Dialect) -> list[Record]:
    found = []
    with suppress(OpenQuote):
        for record in dialect.records(head):
            found.append(record._replace(cells=[cell.strip() for cell in record.cells]))
    return found


def _usual_width(records: Sequence[Record]) -> tuple[int, int]:
    """How many records have the commonest number of cells, and that number."""
    widths = Counter(len(record.cells) for record in records)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _evenness(records: Sequence[Record]) -> int:
    return _usual_width([record for record in records if len(record.cells) > 1])[0]


def _start(records: Sequence[Record], expected: set[str]) -> tuple[int, bool]:
    """The table's first record, and whether that is a header."""
    filled = [sum(map(bool, record.cells)) for record in records]
    known = [len(expected.intersection(map(key_of, record.cells))) for record in records]
    if any(known):
        return max(range(len(records)), key=lambda index: (known[index], filled[index])), True
    # A title has one cell and a line of notes two, while a header may lack the name of an index.
    enough = min(max(filled), max(3, max(filled) // 2))
    start = next(index for index, count in enumerate(filled) if count >= enough)
    return start, not _is_data(records[start].cells, records[start + 1 :])


def _is_data(cells: list[str], below: Sequence[Record]) -> bool:
    """Whether a first row has numbers wherever the next has, and nothing else that marks it as a header."""
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
    if not numbers or any(_names_classes(cell, below) for cell in cells):
        return False
    if len(numbers) > 1 and numbers == list(map(str, range(len(numbers)))) and _are_names(cells, below):
        return False
    pairs = zip(cells, below[0].cells if below else cells, strict=False)
    return all(
        _NUMBER.fullmatch(cell) or cell.lower() in MISSING
        for cell, under in pairs
        if _NUMBER.fullmatch(under)
    )


def _names_classes(cell: str, below: Sequence[Record]) -> bool:
    return cell.lower() in LABEL_NAMES and len(cell) > 1 and all(cell not in record.cells for record in below)


def _are_names(cells: list[str], below: Sequence[Record]) -> bool:
    """Whether 0, 1, 2 are pandas' names for columns, which only the rest of the table can show."""
    if not cells[0] or len(cells) > _LONGEST_CHANCE_RUN:
        return True
    for place, cell in enumerate(cells):
        under = [record.cells[place] for record in below if place < len(record.cells)]
        is_whole = [each.lstrip("+-").isdigit() for each in under if each.lower() not in MISSING]
        stands_out = not any(is_whole) if cell.isdigit() else (cell not in under and len(below) > 9)
        if is_whole and stands_out:
            return True
    return False


def _named(place: str, names: Sequence[str], columns: Sequence[Texts]) -> dict[str, Texts]:
    """Leaves out blank margins, and the unnamed first column in which pandas and R number the rows."""
    named = {}
    for index, (name, column) in enumerate(zip_longest(names[: len(columns)], columns)):
        if name and column and not is_row_number(name):
            named[name] = column
        elif not name and index and column and not column.is_blank().all():
            raise InputError(f"{place}: column {index + 1} has values, but the header gives it no name.")
    return named
