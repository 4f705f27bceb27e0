import csv
import json
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from confshape.data.formats import read_labelled
from confshape.data.inputs import Reader
from confshape.data.preprocessing import Preprocessing
from confshape.data.splits import outline, prepare
from confshape.data.survey import survey
from confshape.errors import InputError

LABELS = ("007", "NA", "é [b]")
HEADER = ["weight", "colour", "income", "label"]
ROWS = [
    [f"{n / 4 - 3:.2f}", ("red", "blue, dark")[n % 2], str(1000 + 250 * n), LABELS[n % 3]] for n in range(30)
]


def text(rows=ROWS, header=HEADER, delimiter=",", gap=""):
    quoted = [[f'"{cell}"' if delimiter in cell else cell for cell in row] for row in [header, *rows] if row]
    return "".join((delimiter + gap).join(row) + "\n" for row in quoted)


def changed(column, change, at=None):
    return [
        [change(cell) if place == column and at in (None, number) else cell for place, cell in enumerate(row)]
        for number, row in enumerate(ROWS)
    ]


@pytest.fixture
def load(tmp_path):
    def load(content, name="a.csv", **arguments):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return prepare(train=name, folder=tmp_path, cache=Path(), **arguments)

    return load


def hashes(splits):
    return {split: data.fingerprint for split, data in splits.sets.items()}


def reader(splits):
    return Reader(Preprocessing.from_json(json.loads(json.dumps(splits.preprocessing))))


GERMAN = [[row[0].replace(".", ","), row[1], f"{int(row[2]):,}".replace(",", "."), row[3]] for row in ROWS]
SAME = {
    "semicolons": text(delimiter=";"),
    "tabs": text(delimiter="\t"),
    "mark and CRLF": "\ufeff" + text().replace("\n", "\r\n"),
    "CR": text().replace("\n", "\r"),
    "no last newline": text().rstrip(),
    "blank rows": "\n\n" + text().replace("\n", "\n\n,,,\n  \n"),
    "title": "Survey, spring\nExported,today,,\n\n" + text(),
    "Excel's hint": "sep=;\n" + text(delimiter=";"),
    "spaces": text(gap=" "),
    "margins": "".join(f",{line},\n" for line in text().splitlines()),
    "trailing commas in rows": text([[*row, ""] for row in ROWS]),
    "row numbers": text([[str(n), *row] for n, row in enumerate(ROWS)], ["", *HEADER]),
    "an id": text([[f"P{n}", *row] for n, row in enumerate(ROWS)], ["PatientID", *HEADER]),
    "capitals": text(header=[name.title() for name in HEADER]),
    "loose accents": unicodedata.normalize("NFD", text()),
    "decimal commas": text(GERMAN, delimiter=";"),
    "quoted decimal commas": text(GERMAN),
    "thousands": text(changed(2, lambda cell: f"{int(cell):,}")),
    "typeset minus": text(changed(0, lambda cell: cell.replace("-", "\N{MINUS SIGN}"))),
}


@pytest.mark.parametrize("name", SAME)
def test_files_as_people_save_them_give_the_clean_result(load, tmp_path, name):
    clean = load(text(), "clean.csv")
    assert clean.labels == LABELS
    assert hashes(load(SAME[name])) == hashes(clean)
    found, expected = (reader(clean).read(tmp_path / each).x for each in ("a.csv", "clean.csv"))
    # In a file to predict, a row of empty cells is a sample, so that later rows keep their numbers.
    assert np.array_equal(found[1::2] if name == "blank rows" else found, expected)


BAD = {
    "": "line 1: the file is empty",
    text([]): "no rows below line 1",
    text()[:-8]: "line 31: it has 3 cells, but the table has 4 columns. The file is truncated",
    text().replace("-2.50,", "-2,50,"): "line 4: it has 5 cells",
    text().replace("8000,NA", '8000,"NA'): "line 30: a quote is not closed",
    "Title\n\n" + text(changed(0, lambda _: "#DIV/0!", 4)): "line 8: '#DIV/0!' in the column 'weight'",
    text(changed(0, lambda _: "inf", 4)): "line 6: 'inf' in the column 'weight' is not a finite number",
    text(changed(0, lambda cell: f"{cell} kg")): "kg' in the column 'weight' is one of 21 different texts",
    text(changed(3, lambda _: "", 4)): "line 6: its class is missing",
    text(changed(3, lambda _: "na", 4)): "line 6: the class 'na' is too small to split",
    text([[f"1,{n:03}", row[3]] for n, row in enumerate(ROWS)], HEADER[2:]): "line 2: '1,000' .* two ways",
    text(header=["weight", "weight", "income", "label"]): "line 1: two columns are called 'weight'",
    text(header=["weight", "", "income", "label"]): "line 1: column 2 has values",
    text(header=[*HEADER[:3], "labels"]): "no column 'label'. Did you mean 'labels'",
    text(header=None): "no header, so its columns are numbered",
    text().encode("cp1252"): "line 4: it is not UTF-8",
}


@pytest.mark.parametrize("content", BAD, ids=BAD.values())
def test_faults_are_named_with_their_line(load, content):
    with pytest.raises(InputError, match=rf"a\.csv.*{BAD[content]}"):
        load(content)


@settings(max_examples=20)
@given(st.lists(st.text(min_size=1, max_size=6), min_size=2, max_size=3), st.sampled_from(",;\t"))
def test_any_class_name_is_kept_as_typed(tmp_path_factory, names, delimiter):
    names = [unicodedata.normalize("NFC", f"a{name}z") for name in names] + ["NA", "007", "7", "1.0", "null"]
    with (path := tmp_path_factory.mktemp("names") / "a.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("x", "label"), *enumerate(names)])
    found = read_labelled(path, None).classes
    assert [found.names[code] for code in found.codes] == names


def test_the_encoding_is_fitted_on_the_training_split_alone(load, tmp_path):
    (tmp_path / "test.csv").write_text("label,income,colour,weight\nNA,n/a,green,1000\n007,5,red,\n")
    content = "weight,colour,income,label\n1,red,5,007\n3,,5,NA\n?,NA,5,NA\n"
    made = load(content, test="test.csv", validation=0)
    # Weight and its flag for missing; no colour and red; the constant income.
    assert made.sets["train"].x.tolist() == [[-1, 0, 0, 1, 0], [1, 0, 1, 0, 0], [0, 1, 1, 0, 0]]
    assert made.sets["test"].x.tolist() == [[998, 0, 0, 0, 0], [0, 1, 0, 1, 0]]
    assert made.sets["test"].y.tolist() == [1, 0]
    x = load(text(), max_train=9).sets["train"].x[:, [0, 3]]
    assert [*x.mean(0), *x.std(0)] == pytest.approx([0, 0, 1, 1], abs=1e-6)


def test_keys_settle_what_a_file_leaves_open(load, tmp_path):
    content = text([[f"1,{n % 4:03}", row[3]] for n, row in enumerate(ROWS)], ["dose", "kind"])
    means = [load(content, label="Kind", decimal=mark).preprocessing["columns"][0]["mean"] for mark in ".,"]
    assert means == pytest.approx([1001.5, 1.0015], rel=1e-3)
    assert load(content, label="kind", categorical=["dose"]).preprocessing["shape"] == [4]
    assert hashes(load(text(header=None), label="column_4")) == hashes(load(text()))
    load(SAME["an id"])
    plan = outline(train="a.csv", folder=tmp_path, ignore=["colour"])
    assert (plan.shape, plan.is_bytes) == ((2,), False)
    assert ["'PatientID'" in note for note in plan.notes] == [True]
    with pytest.raises(InputError, match="Did you mean 'colour'"):
        load(text(), ignore=["color"])


def test_classes_that_differ_only_in_case_get_a_note(load, tmp_path):
    load(text([[*row[:3], row[3].lower()] for row in ROWS] + ROWS))
    assert outline(train="a.csv", folder=tmp_path).notes == ("'NA' and 'na' are two classes, as typed.",)


def test_a_test_class_that_training_lacks_is_reported(load, tmp_path):
    (tmp_path / "b.csv").write_text(text(changed(3, lambda _: "7", 5)), encoding="utf-8")
    with pytest.raises(InputError, match=r"b\.csv, line 7: the class '7' is not in the training data"):
        load(text(), also_test=["b.csv"])
    assert len(load(text(), also_test=["b.csv"], classes=LABELS).sets["b"]) == 29
    with pytest.raises(InputError, match="holds images, but the training data is a table"):
        load(text(), test="digits")


def test_a_model_takes_frames_records_and_arrays(load, tmp_path):
    read = reader(load(text())).read
    x, frame = read(tmp_path / "a.csv").x, pd.read_csv(tmp_path / "a.csv").drop(columns="label")
    shuffled = frame[frame.columns[::-1]].assign(extra=[[1]] * 30)
    for form in (frame, shuffled, frame.astype("category"), frame.to_dict("records"), frame.to_numpy()):
        assert np.array_equal(read(form).x, x)
    for one in (frame.iloc[3], frame.iloc[3].to_dict(), frame.iloc[3].tolist()):
        assert np.array_equal(read(one).x, x[3:4])
    with pytest.warns(UserWarning, match="row 1: 'RED' in the column 'colour' was never seen"):
        assert not read(frame.assign(colour="RED")).x[:, 1:3].any()
    assert read(frame[:0]).x.shape == read([]).x.shape == (0, 4)
    for bad, message in [
        (frame.drop(columns="income"), "no column 'income'"),
        (frame.assign(income="high"), "row 1: 'high' in the column 'income'"),
        (np.ones((2, 4)), "4 columns, but the training data has 3"),
        (np.ones((2, 8, 8)), "a table is"),
    ]:
        with pytest.raises(InputError, match=message):
            read(bad)


ARFF = """@relation 'a b'
@attribute 'weight (kg)' real
@attribute grade {1,2,'it\\'s, odd'}
@attribute class {NA, 'é [b]'}
@data
1,1,NA
% A comment, with a ' in it.
?, 'it\\'s, odd', 'é [b]'
3,?,NA
"""


def test_arff_declares_categories_and_missing_values(load, tmp_path):
    (tmp_path / "b.arff").write_text(ARFF, encoding="utf-8")
    made = load(ARFF, "a.arff", test="b.arff", validation=0)
    assert made.labels == ("NA", "é [b]")
    assert made.preprocessing["columns"][1]["categories"] == ["", "1", "it's, odd"]
    assert made.sets["test"].x.tolist() == [[-1, 0, 0, 1, 0], [0, 1, 0, 0, 1], [1, 0, 1, 0, 0]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.arff", ARFF.replace("3,?,NA", "3,?,?"), "line 9: its class is missing"),
        ("a.arff", ARFF.replace("3,?", "3,4"), "line 9: '4' in the column 'grade' is not among"),
        ("a.arff", ARFF.replace("3,?,NA", "3,?"), "line 9: it has 2 cells"),
        ("a.arff", ARFF.replace("real", "relational"), "line 2: expected an @attribute"),
        ("a.arff", ARFF.replace("1,1,NA", "{0 1}"), "line 6: sparse"),
        ("a.svm", "1 1:2\n\n-1 2:1\n1 2:x\n1 1:1\n", "line 4: expected a numeric label"),
        ("a.svm", "1 1:2\n-1 2000000000:1\n", "the limits are 100,000 columns"),
        ("a.pkl", "", "Pickles are never loaded"),
        ("a.xlsx", "", "CSV UTF-8"),
    ],
    ids=range(9),
)
def test_faults_in_other_formats_are_named(load, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load(content, name)


def test_libsvm_files_agree_whichever_indices_they_use(load, tmp_path):
    (tmp_path / "a.t").write_text("+1 2:4\n-1 0:7 1:3 9:1\n")
    made = load("+1 1:1 2:4 3:1\n-1 1:3 3:3\n", "a", test="a.t", validation=0)
    assert made.labels == ("-1", "1")
    assert made.sets["test"].x.tolist() == [[-2, 1, -2], [1, -1, -2]]


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_libsvm_files_may_have_any_line_ending(load, ending):
    clean = "# Title\n" + "".join(f"{n % 2} 1:{n} 2:{n % 3}\n" for n in range(30))
    content = clean.replace("\n", ending)
    assert hashes(load(content, "a")) == hashes(load(clean, "clean"))
    with pytest.raises(InputError, match="line 6: expected a numeric label"):
        load(content.replace("1:4 ", "1:x "), "a")


def test_a_misspelt_name_is_matched_with_a_column_in_capitals(load):
    with pytest.raises(InputError, match="Did you mean 'COLOUR'"):
        load(text(header=[name.upper() for name in HEADER]), ignore=["COLOR"])


def test_a_survey_guesses_the_columns(tmp_path):
    frame = pd.DataFrame(ROWS, columns=[*HEADER[:3], "kind"])
    frame.insert(0, "id", range(30))
    frame.insert(1, "patient", [f"p{n // 3}" for n in range(30)])
    frame.insert(2, "seen", pd.date_range("2020-01-01", periods=30))
    frame.to_parquet(tmp_path / "a.parquet")
    found = survey("a.parquet", tmp_path)
    assert (found.kind, found.labels, found.counts) == ("table", LABELS, (10, 10, 10))
    assert (found.label, found.candidates) == ("kind", ("kind", "colour", "patient"))
    assert (found.ids, found.groups, found.size) == (("id", "seen"), ("patient",), None)
    assert survey("mnist", tmp_path).shape == (1, 28, 28)
