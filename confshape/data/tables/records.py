"""The rows of separated text, as CSV and ARFF files hold them. Arrow reads them; `csv` finds their lines."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from confshape.data.tables.columns import Texts
from confshape.data.tables.sheet import check_size
from confshape.errors import InputError

# A row must fit into one block.
_BLOCK_BYTES = 16 * 2**20
# Dictionary encoding takes most of the time to read measurements, which rarely repeat. A sample of a long
# table's rows finds such columns. Half of it exceeds the 256 values of a pixel.
_SAMPLE_ROW_COUNT = 1024
_MIN_SAMPLED_LINE_COUNT = 16 * _SAMPLE_ROW_COUNT


class Record(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str = '"'
    escape: str | None = None

    def records(
        self, lines: Iterable[str], strict: bool = False, keeps_empty: bool = False
    ) -> Iterator[Record]:
        """The records that hold something; with `keeps_empty`, a separator is enough."""
        reader = csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quote,
            escapechar=self.escape,
            skipinitialspace=True,
            strict=strict,
        )
        done = 0
        try:
            for raw in reader:
                if any(map(str.strip, raw)) or (keeps_empty and len(raw) > 1):
                    yield Record(done + 1, reader.line_num, raw)
                done = reader.line_num
        except csv.Error:
            raise OpenQuote(done + 1) from None


class OpenQuote(Exception):
    """Its argument is the line on which a record starts that has no proper end."""


def checked_text(origin: str, content: bytes) -> bytes:
    """UTF-8 without a byte-order mark."""
    try:
        if not content.isascii():
            content.decode()
    except UnicodeDecodeError as error:
        line = _line_at(content, error.start)
        raise InputError(f"{origin}, line {line}: it is not UTF-8 text. Save the file as UTF-8.") from None
    return content.removeprefix(codecs.BOM_UTF8)


def lines_of(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")


def offset_below(content: bytes, lines: int) -> int:
    """The number of bytes in the first `lines` lines."""
    return sum(len(line.encode()) for line in islice(lines_of(content), lines))


@dataclass(frozen=True)
class Body:
    """What follows the first `skipped` lines of a file."""

    origin: str
    content: bytes
    skipped: int
    dialect: Dialect
    # Whether a row of bare separators, above the last filled one, is a sample whose values are all missing.
    keeps_empty: bool = False

    def columns(self, width: int) -> list[Texts]:
        """Without blank rows."""
        line_count = self.content.count(b"\n") - self.skipped
        check_size(self.origin, line_count, width)
        self._check_quotes()
        self._check_end(width)
        distinct_indices = self._find_distinct_columns() if line_count >= _MIN_SAMPLED_LINE_COUNT else set()
        cells = self._table(width, distinct_indices).columns
        row_indices = np.arange(len(cells[0]), dtype=np.uint32)
        # Each is let go as soon as it has been packed.
        columns = [
            Texts.from_distinct_cells(cells.pop(0), row_indices)
            if index in distinct_indices
            else Texts.of(cells.pop(0))
            for index in range(width)
        ]
        blank = np.flatnonzero(columns[0].is_blank())
        for column in columns[1:]:
            blank = blank[column.is_blank(blank)] if blank.size else blank
        if len(blank) == len(columns[0].codes):
            raise InputError(f"{self.origin}: there are no rows below line {self.skipped}.")
        if self.keeps_empty and width > 1:
            blank = blank[blank > np.delete(row_indices, blank)[-1]]
        return (
            [replace(each, codes=np.delete(each.codes, blank)) for each in columns] if blank.size else columns
        )

    def line_of(self, row: int) -> int:
        try:
            return self.skipped + next(islice(self._records(), row, None)).first_line
        except OpenQuote as error:
            raise self._open_quote(error) from None

    def _records(self, strict: bool = False) -> Iterator[Record]:
        return self.dialect.records(
            islice(lines_of(self.content), self.skipped, None), strict, self.keeps_empty
        )

    def _find_distinct_columns(self) -> set[int]:
        """Return the indices of columns whose first cells mostly differ. They affect only the speed."""
        rows = []
        with suppress(OpenQuote):
            rows = [record.cells for record in islice(self._records(), _SAMPLE_ROW_COUNT)]
        columns = enumerate(zip(*rows, strict=False))
        return {index for index, cells in columns if 2 * len(set(cells)) > _SAMPLE_ROW_COUNT}

    def _check_quotes(self) -> None:
        """Arrow would take all that follows a lone quote for one cell."""
        if self.content.count(self.dialect.quote.encode()) % 2:
            try:
                for _ in self._records(strict=True):
                    pass
            except OpenQuote as error:
                raise self._open_quote(error) from None

    def _check_end(self, width: int) -> None:
        """Finds a truncated file without parsing all of it."""
        start = self.content.rfind(b"\n") + 1
        last = self.content[start:].decode() if start else ""
        if "\r" not in last and self.dialect.quote not in last and not self._is_blank(last):
            cells = last.count(self.dialect.delimiter) + 1
            if cells < width and _line_at(self.content, start) > self.skipped:
                raise self._uneven(_line_at(self.content, start), cells, width)

    def _is_blank(self, line: str) -> bool:
        return not line.replace(self.dialect.delimiter, "").replace(self.dialect.quote, "").strip()

    def _open_quote(self, error: OpenQuote) -> InputError:
        line = self.skipped + error.args[0]
        return InputError(f"{self.origin}, line {line}: a quote is not closed, or the file is truncated.")

    def _table(self, width: int, distinct_indices: set[int]) -> Any:
        import pyarrow as pa
        from pyarrow import csv as arrow_csv

        dialect, content, uneven = self.dialect, self._tightened(), []
        start = offset_below(content, self.skipped)

        def judge(row: Any) -> str:
            if self._is_blank(row.text):
                return "skip"
            uneven.append(row)
            return "error"

        names = list(map(str, range(width)))
        column_types = dict.fromkeys(names, pa.dictionary(pa.int32(), pa.string()))
        column_types |= {str(index): pa.string() for index in distinct_indices}
        try:
            return arrow_csv.read_csv(
                pa.py_buffer(content).slice(start) if start < len(content) else pa.py_buffer(b"\n"),
                arrow_csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES, use_threads=False),
                arrow_csv.ParseOptions(
                    delimiter=dialect.delimiter,
                    quote_char=dialect.quote,
                    escape_char=dialect.escape or False,
                    newlines_in_values=True,
                    invalid_row_handler=judge,
                ),
                arrow_csv.ConvertOptions(column_types=column_types),
            )
        except pa.ArrowInvalid as error:
            if uneven:
                line = _line_that_is(uneven[0].text.encode(), content, start)
                raise self._uneven(line, uneven[0].actual_columns, width) from None
            raise InputError(f"{self.origin}: cannot read the table: {str(error)[:200]}.") from None

    def _tightened(self) -> bytes:
        """Without spaces before opening quotes, behind which Arrow would take the quotes for text."""
        delimiter, quote = self.dialect.delimiter.encode(), self.dialect.quote.encode()
        if quote not in self.content or b" " + quote not in self.content:
            return self.content
        escaped = re.escape(self.dialect.escape.encode()) + b".|" if self.dialect.escape else b""
        quoted = b"(%s(?:%s[^%s])*+%s)" % (quote, escaped, quote, quote)
        return re.sub(b"(%s) *%s|%s" % (re.escape(delimiter), quoted, quoted), rb"\1\2\3", self.content)

    def _uneven(self, line: int, cells: int, width: int) -> InputError:
        if cells > width:
            cause = f"Put quotes around cells that hold {self.dialect.delimiter!r}."
        else:
            cause = "The file is truncated, or the line is not a row of the table."
        return InputError(
            f"{self.origin}, line {line}: it has {cells} cells, but the table has {width} columns. {cause}"
        )


def _line_that_is(text: bytes, content: bytes, start: int) -> int:
    matches = re.compile(re.escape(text) + rb"(?![^\r\n])").finditer(content, start)
    offsets = (each.start() for each in matches)
    return _line_at(content, next((n for n in offsets if n == start or content[n - 1] in b"\r\n"), start))


def _line_at(content: bytes, offset: int) -> int:
    return (content.count(b"\n", 0, offset) or content.count(b"\r", 0, offset)) + 1
