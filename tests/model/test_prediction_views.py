import csv
import io
import json

import numpy as np
import pytest

from confshape.cli import prediction_views
from confshape.cli.prediction_views import Predictions, iterate_csv, iterate_json, iterate_text
from confshape.data.inputs import Inputs
from confshape.results.spreadsheet import csv_text

FRAGMENTS = [*'=+-@0,"%\\ \t\r\n[]é漢', "-1", "%s", "a"]


def create_predictions(seed):
    generator = np.random.default_rng(seed)
    names = list(dict.fromkeys("".join(generator.choice(FRAGMENTS, 1 + index % 3)) for index in range(12)))
    sources = tuple(zip(names[4:], [None, 12, 0, 1, None, 3], strict=False))
    sample_count = sum(1 if count is None else count for _, count in sources)
    probabilities = generator.random((sample_count, 4)) ** generator.choice(
        [0, 1, 30, 900], (sample_count, 4)
    )
    labels = generator.choice(names[:4], sample_count)
    return Predictions(Inputs(np.empty((sample_count, 0)), sources), names[:4], labels, probabilities)


def list_rows(predictions):
    names = [
        name if count is None else f"{name}[{index}]"
        for name, count in predictions.inputs.sources
        for index in range(1 if count is None else count)
    ]
    return list(zip(names, predictions.labels.tolist(), predictions.probabilities.tolist(), strict=True))


def parse_csv(text):
    header, *rows = csv.reader(io.StringIO(text, newline=""))
    return [header, *([*row[:2], *map(float, row[2:])] for row in rows)]


@pytest.fixture(autouse=True)
def use_small_chunks(monkeypatch):
    monkeypatch.setattr(prediction_views, "_CHUNK_CELL_COUNT", 20)


@pytest.mark.parametrize("seed", range(30))
def test_chunked_output_equals_standard_library_output(seed):
    predictions = create_predictions(seed)
    classes = predictions.classes
    rows = list_rows(predictions)
    header = ["input", "label", *(f"p({name})" for name in classes)]
    expected_csv = csv_text([header, *([name, label, *values] for name, label, values in rows)])
    assert parse_csv("".join(iterate_csv(predictions))) == parse_csv(expected_csv)
    records = [
        {"input": name, "label": label, "probabilities": dict(zip(classes, values, strict=True))}
        for name, label, values in rows
    ]
    # Serialising again also compares the order of keys and the types of numbers.
    actual_json = json.dumps(json.loads("".join(iterate_json(predictions, 'a "rule"'))))
    assert actual_json == json.dumps({"labels": classes, "rule": 'a "rule"', "predictions": records})


def test_text_shows_label_and_three_largest_nonzero_probabilities():
    inputs = Inputs(np.empty((3, 0)), (("漢\udcff.png", None), ("x\n", 2)))
    probabilities = np.array([[0.1, 0.2, 0.3, 0.4], [0, 1, 0, 0], [0.5, 0, 0.5, 0]])
    predictions = Predictions(
        inputs, ["a", "b", "漢字漢", "d"], np.array(["a", "b", "漢字漢"]), probabilities
    )
    assert "".join(iterate_text(predictions)).splitlines() == [
        "input         label   probabilities",
        "漢\\udcff.png  a       d: 40.00 %, 漢字漢: 30.00 %, b: 20.00 %, a: 10.00 %",
        "x [0]         b       b: 100.00 %",
        "x [1]         漢字漢  a: 50.00 %, 漢字漢: 50.00 %",
    ]


def test_empty_input_gives_headers_only():
    predictions = Predictions(
        Inputs(np.empty(0), (("x", 0),)), ["a", "b"], np.array([], str), np.empty((0, 2))
    )
    assert "".join(iterate_csv(predictions)) == "input,label,p(a),p(b)\r\n"
    assert json.loads("".join(iterate_json(predictions, "")))["predictions"] == []
    assert "".join(iterate_text(predictions)) == "input  label  probabilities\n"


def test_nan_is_refused_before_any_json_is_written():
    predictions = create_predictions(0)
    predictions.probabilities[-1, 0] = np.nan
    with pytest.raises(ValueError, match="NaN probabilities"):
        next(iterate_json(predictions, ""))
