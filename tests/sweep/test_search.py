import numpy as np
import pytest

from confshape.store.trial import Trial
from confshape.sweep.file.loading import load
from confshape.sweep.file.space import identity
from confshape.sweep.running.search import Search

SPACE = {
    "learning_rate": {"min": 1e-4, "max": 1, "log": True},
    "dropout_1": {"min": 0, "max": 0.9},
    "batch_size": {"min": 8, "max": 512, "log": True},
    "weight_decay": {"min": 0, "max": 0.3, "step": 0.1},
    "widths": {"values": [[4, 4, 8], [2, 2, 2]]},
}


def define(method, parameters=SPACE, **keys):
    return load({"name": "t", "data": {"train": "digits"}, "method": method, "parameters": parameters} | keys)


def finish(definition, earlier=(), error=lambda point: point["dropout_1"], excess=lambda point: []):
    search, trials = Search(definition, list(earlier), uses_waves=True), list(earlier)
    while points := search.ask(definition.spec.wave or 8):
        for number, point in points.items():
            fields = {"metrics": {"validation/error": error(point)}, "excess": excess(point)}
            trials.append(Trial(number, definition.configure(point).parameters, "complete", point, **fields))
            search.tell(trials[-1])
    return trials


@pytest.mark.parametrize("method", ["grid", "random", "bayes"])
def test_a_finite_space_is_covered_once_and_no_further(method):
    parameters = {"dropout_1": {"values": [0, 0.1, 0.2]}, "epochs": {"min": 1, "max": 4}}
    points = [identity(trial.point) for trial in finish(define(method, parameters, run_cap=50))]
    assert len(points) == len(set(points)) == 12


@pytest.mark.parametrize("method", ["random", "bayes"])
def test_a_search_repeats_exactly_even_when_it_is_continued(method):
    whole = finish(define(method, run_cap=24))
    assert finish(define(method, run_cap=24), whole[:16]) == whole
    assert finish(define(method, run_cap=24, seed=1))[0].point != whole[0].point
    assert {trial.point["weight_decay"] for trial in whole} <= {0, 0.1, 0.2, 0.3}
    assert all(isinstance(trial.point["batch_size"], int) for trial in whole)


def test_bayes_learns_and_keeps_to_its_constraints():
    definition = define("bayes", {"dropout_1": {"min": 0, "max": 0.9}}, run_cap=48, wave=4)
    free = [trial.point["dropout_1"] for trial in finish(definition)[24:]]
    bound = finish(definition, excess=lambda point: [0.6 - point["dropout_1"]])[24:]
    assert np.median(free) < 0.2
    assert 0.5 < np.median([trial.point["dropout_1"] for trial in bound]) < 0.75


@pytest.mark.parametrize("limits", [[], [{"actual": 1, "max": 0.1}]])
def test_bayes_leaves_a_region_that_diverges(limits):
    definition = define("bayes", {"dropout_1": {"min": 0, "max": 0.9}}, run_cap=48, limits=limits)
    search = Search(definition, [])
    has_diverged = []
    while points := search.ask(1):
        ((number, point),) = points.items()
        has_diverged.append(point["dropout_1"] > 0.5)
        error = abs(point["dropout_1"] - 0.3)
        # With limits, no trial is feasible, and diverged trials must still rank last.
        fields = {"metrics": {"validation/error": error}, "excess": [1 + error] * len(limits)}
        search.tell(
            Trial(number, {}, "failed") if has_diverged[-1] else Trial(number, {}, "complete", **fields)
        )
    assert np.mean(has_diverged[8:]) < 0.2
