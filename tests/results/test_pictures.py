import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from confshape.results.factors import Factor
from confshape.results.metrics import Goal
from confshape.results.pictures import grids, matrix
from confshape.results.pictures.raster import png
from confshape.store.trial import Trial

DARKEST_ORANGE, CORRECT_GREY = (0x7F, 0x27, 0x04), (0xD9, 0xD9, 0xD9)
COUNTS = [[170, 10, 20], [1, 300, 2], [40, 7, 500]]


def having(counts, labels=None):
    labels = labels or [str(n) for n in range(len(counts))]
    return Trial(0, {}, confusion={"test": {"labels": labels, "counts": np.asarray(counts).tolist()}})


def pixels(drawing):
    return np.asarray(Image.open(io.BytesIO(png(drawing))))


def shapes(drawing, kind):
    return [shape[1:] for shape in drawing.shapes if shape[0] == kind]


@pytest.mark.parametrize("classes", [2, 10, 100, 300])
def test_the_worst_error_is_darkest_in_its_actual_row_and_predicted_column(classes):
    counts = 100 * np.eye(classes, dtype=int)
    counts[0, -1], counts[-1, 0] = 40, 1
    drawing = matrix.confusion(having(counts), "test")
    (left, top), (side, _), *_ = shapes(drawing, "tiles")[0]
    corners = pixels(drawing)[top + 1 :: side, left + 1 :: side][:classes, :classes]
    assert np.argwhere((corners == DARKEST_ORANGE).all(-1)).tolist() == [[0, classes - 1]]
    assert np.array_equal((corners == CORRECT_GREY).all(-1), np.eye(classes))


def test_totals_and_limits():
    limits = [{"actual": "0", "max": 0.1}, {"predicted": "2", "max": 0.05}]
    drawing = matrix.confusion(having(COUNTS), "test", limits)
    _, type_1, type_2 = shapes(drawing, "tiles")
    assert (type_1[4], type_2[4]) == ([["30"], ["3"], ["47"]], [["41", "17", "22"]])
    frames = [tuple(line[0][0]) for line in shapes(drawing, "line")]
    assert frames == [type_1[0], (type_2[0][0] + 2 * type_2[1][0], type_2[0][1])]
    assert {text[2] for text in shapes(drawing, "text")} > {
        "80 of 1,050 wrong (7.62 %)",
        "Framed, 0 called something else: 15.00 %, OVER the limit of 10 %.",
        "Framed, others called 2: 4.37 %, within the limit of 5 %.",
    }


@settings(max_examples=25)
@given(st.lists(st.text(max_size=60), min_size=1, max_size=6), st.sampled_from([0, 1, 10**9]))
def test_any_names_and_counts_fit_inside_the_margins(labels, count):
    picture = pixels(matrix.confusion(having(np.full((len(labels),) * 2, count), labels), "test"))
    for edge in (picture[:4], picture[-4:], picture[:, :4], picture[:, -4:]):
        assert (edge == 255).all()


def test_a_heat_map_and_importance_find_the_parameter_that_matters():
    points = [{"a": a, "b": b} for a in (2, 1) for b in "xyz"]
    trials = [
        Trial(n, {}, point=point, metrics={"test/error": point["a"] / 100}, spread={"test/error": 0.001})
        for n, point in enumerate(points)
    ]
    a, b = Factor.of("a", trials), Factor.of("b", trials)
    assert [a.importance("test/error"), b.importance("test/error")] == pytest.approx([1, 0])
    [tiles] = shapes(grids.heat_map(a, b, Goal("test/error", "minimize"), None), "tiles")
    assert tiles[3:5] == [[[1] * 3, [8] * 3], [["1.00 %\n± 0.10"] * 3, ["2.00 %\n± 0.10"] * 3]]
