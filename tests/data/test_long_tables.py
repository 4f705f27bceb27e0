"""Long tables skip dictionary encoding in columns whose cells rarely repeat. The values must not change."""

import numpy as np
import pytest

from confshape.data.tables import records
from confshape.data.tables.delimited import read_delimited
from confshape.errors import InputError

SPECIAL_CELLS = [
    "",
    "NA",
    " n/a ",
    "?",
    "1,5",
    "1 000",
    "true",
    "inf",
    "1e999",
    "oops",
    " 7 ",
    '"8"',
    "\N{MINUS SIGN}2",
]


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    monkeypatch.setattr(records, "_BLOCK_BYTES", 512)
    monkeypatch.setattr(records, "_SAMPLE_ROW_COUNT", 16)


def create_lines(generator):
    cells = generator.normal(size=(80, 4)).round(4).astype(str).astype(object)
    cells[:, 3] = generator.choice(["red", "blue"], len(cells))
    for column in (1, 2):
        cells[generator.integers(len(cells), size=2), column] = generator.choice(SPECIAL_CELLS, 2)
    cells[[30, -1]] = ""
    return ["a;b;c;d", *map(";".join, cells)]


@pytest.mark.parametrize("keeps_empty", [False, True])
@pytest.mark.parametrize("seed", range(15))
def test_plain_and_encoded_columns_hold_equal_values(seed, keeps_empty, monkeypatch):
    content = "\n".join(create_lines(np.random.default_rng(seed))).encode()
    expected = read_delimited("table.csv", content, ["a"], keeps_empty)
    monkeypatch.setattr(records, "_MIN_SAMPLED_LINE_COUNT", 1)
    actual = read_delimited("table.csv", content, ["a"], keeps_empty)
    assert len(actual) == len(expected) == 78 + keeps_empty
    assert [len(actual[name].levels) for name in "ad"] == [80, 3]
    for name in "abcd":
        np.testing.assert_array_equal(actual.numbers(name, None), expected.numbers(name, None))
        np.testing.assert_equal(actual[name].coded(), expected[name].coded())
        assert actual.cell(name, 50) == expected.cell(name, 50)


@pytest.mark.parametrize("missing_text", ["", "NA", "Null", "?", "-"])
def test_missing_values_among_plain_numbers_become_nan(missing_text):
    sheet = read_delimited("table.csv", f"a,b\n1.5,x\n{missing_text},x\n-2e3,x\n".encode(), ["a"])
    np.testing.assert_array_equal(sheet.numbers("a", None), [1.5, np.nan, -2000])


@pytest.mark.parametrize(
    ("line", "message"), [("1;2", "it has 2 cells"), ('1;"2;3;4', "a quote is not closed")]
)
def test_malformed_row_in_sample_is_reported_with_its_line(line, message, monkeypatch):
    monkeypatch.setattr(records, "_MIN_SAMPLED_LINE_COUNT", 1)
    lines = ["a;b;c;d", *(f"{index};1;2;3" for index in range(40))]
    lines[9] = line
    with pytest.raises(InputError, match=f"line 10: {message}"):
        read_delimited("table.csv", "\n".join(lines).encode(), ["a"])
