import sys
import textwrap

import numpy as np
import pytest

import confshape
from confshape import InputError

DESCENT = """
def train(parameters, trial):
    position = float(trial.state.get("position", 1.0))
    for epoch in range(trial.epoch, parameters["epochs"]):
        with open(parameters["log"], "a") as log:
            log.write(".")
        position *= 1 - parameters["rate"]
        if parameters["keeps_state"]:
            trial.state["position"] = position
        yield {"validation/loss": position}
    return {"predictions": {"test": (["a", "b"], ["a", "a"])}}
"""


@pytest.fixture
def run(local, tmp_path, write):
    def run(source, text, *overrides):
        (tmp_path / "mine.py").write_text(textwrap.dedent(source))
        path = write("name: t\nfunction: mine:train\n" + textwrap.dedent(text))
        return confshape.run(path, overrides, progress=False)

    return run


def test_parameters_arrive_with_the_types_that_yaml_gives_them(run):
    source = "def train(parameters):\n    return 0"
    text = "parameters: {a: 1e-3, b: 2, c: true, d: '3', e: 007, f: no, g: [1, {h: null}],"
    text += " i: {min: 1, max: 2, step: 0.5}}"
    expected = {
        "a": 0.001,
        "b": 2,
        "c": True,
        "d": "3",
        "e": "007",
        "f": "no",
        "g": [1, {"h": None}],
        "i": 1.0,
    }
    result = run(source, text)
    assert repr(result.trials[0].parameters) == repr(expected)
    assert confshape.retry("t", progress=False).to_json() == result.to_json()
    assert confshape.replay("t", 2)["replayed"]["metrics"] == {"validation/error": 0}


def test_the_search_follows_the_functions_metric_over_seeded_repeats(run):
    source = """
        import numpy as np
        def train(parameters, trial):
            return {"f1": -abs(parameters["x"] - 3) + np.random.rand() / 10, "repeat": trial.repeat}
    """
    result = run(source, "metric: {name: f1, goal: maximize}\nrepeats: 3\nparameters: {x: {min: 0, max: 5}}")
    assert result.trial(result.best).point == {"x": 3}
    assert result.trials[0].metrics["repeat"] == 1
    noise = [trial.spread["f1"] for trial in result.trials]
    assert noise == pytest.approx([noise[0]] * 6)
    assert noise[0] > 0
    assert result.to_frame().iloc[0][["state", "x"]].tolist() == ["complete", 3]


def test_an_error_or_a_useless_result_fails_its_trial_alone_with_the_reason(run):
    source = """
        def train(parameters):
            if parameters["x"] == 1:
                return 1 / 0
            results = [0.5, None, float("nan"), {"validation/eror": 1}, None, {"validation/error": "low"}]
            return results[parameters["x"]]
    """
    result = run(source, "parameters: {x: {min: 0, max: 5}}")
    assert result.best == 0
    reasons = [
        "mine.py, line 4, `return 1 / 0`: ZeroDivisionError",
        "nan",
        "Did you mean 'validation/eror'",
        "nothing",
        "a number",
    ]
    for trial, reason in zip(result.trials[1:], reasons, strict=True):
        assert trial.state == "failed"
        assert reason in trial.reason
    with pytest.raises(ZeroDivisionError):
        confshape.replay("t", 1)


def test_predictions_become_matrices_whose_labels_are_matched_over_repeats(run):
    source = """
        def train(parameters, trial):
            pairs = [(["b", "c"], ["b", "b"]), (["a", "c"], ["c", "c"])]
            return {"predictions": {"validation": pairs[trial.repeat]}}
    """
    (trial,) = run(source, "repeats: 2").trials
    assert trial.confusion == {
        "validation": {"labels": ["b", "c", "a"], "counts": [[1, 0, 0], [1, 1, 0], [0, 1, 0]]}
    }
    assert trial.metrics["validation/error"] == 0.5
    assert confshape.analyze("t").trial == 0
    with pytest.raises(InputError, match="no model to export"):
        confshape.pick("t")
    assert confshape.delete("t")["networks"] == 2


def test_analysis_compares_only_the_trials_whose_matrices_correspond(run):
    source = """
        def train(parameters):
            x = parameters["x"]
            if x == 5:
                return 1
            if x == 6:
                return {"validation/error": 1, "predictions": {"validation": (["a"], ["a"])}}
            predicted = ["b"] * x + ["a"] * (9 - x) + ["a"] * (5 - x) + ["b"] * (4 + x)
            return {"predictions": {"validation": (["a"] * 9 + ["b"] * 9, predicted)}}
    """
    run(source, "parameters: {x: {min: 1, max: 6}}")
    (pivot,) = confshape.analyze("t").pivots
    assert pivot.correlation == pytest.approx(-1)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="Earlier, a definition evaluates its annotations.")
def test_annotations_may_name_what_is_not_imported(run):
    (trial,) = run("def train(parameters: Settings, trial: Context):\n    return trial.repeat", "").trials
    assert trial.state == "complete"


@pytest.mark.parametrize("form", ["y", "np.eye(2)[y]", "np.array(data.labels)[y]"])
def test_with_data_predictions_may_be_indices_scores_or_names(run, form):
    source = f"""
        import numpy as np
        def train(parameters, trial):
            data = trial.data["validation"]
            y = np.ones_like(data.y)
            return {{"predictions": {{"validation": {form}}}}}
    """
    (trial,) = run(source, "data: {train: digits, classes: [7, 1]}").trials
    assert trial.confusion["validation"] == {"labels": ["1", "7"], "counts": [[0, 15], [0, 14]]}


@pytest.mark.parametrize(("keeps_state", "epochs"), [(True, 9 + 3 * 2 + 6), (False, 9 + 3 * 3 + 9)])
def test_early_stopping_resumes_a_function_that_keeps_state_and_restarts_one_that_does_not(
    run, tmp_path, keeps_state, epochs
):
    text = f"""
        metric: validation/loss
        early_terminate: {{min_epochs: 1}}
        wave: 9
        parameters:
          epochs: 9
          rate: {{min: 0.1, max: 0.9, step: 0.1}}
          keeps_state: {keeps_state}
          log: {tmp_path}/log
    """
    result = run(DESCENT, text)
    assert [len(trial.curves["validation/loss"]) for trial in result.trials] == [1] * 6 + [3, 3, 9]
    assert result.trials[8].curves["validation/loss"] == pytest.approx([0.1**n for n in range(1, 10)])
    assert result.trials[8].metrics["test/error"] == 0.5
    assert len((tmp_path / "log").read_text()) == epochs


def test_a_sweep_continues_with_new_values_but_not_with_new_code(run, local):
    source = "def train(parameters):\n    return parameters['x']"
    run(source, "parameters: {x: {values: [1, 2]}}")
    local.trained()
    assert run(source, "parameters: {x: 0}", "x={values: [1, 2, 0.5]}").best == 2
    assert local.trained() == 1
    with pytest.raises(InputError, match="the hash of mine:train"):
        run(source + " + 1", "parameters: {x: {values: [1, 2]}}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("metric: test_accuracy", "line 3: .*never be aimed at a test metric"),
        ("metric: f1", "line 3: .*small or large"),
        ("early_terminate: halving", "epochs: early stopping needs"),
        ("limits: {actual: 1, max: 0.1}", "line 3: limits"),
    ],
)
def test_faults_are_found_before_anything_runs(run, text, message):
    with pytest.raises(InputError, match=message):
        run("def train(parameters): ...", text)


def square(parameters):
    return (parameters["x"] - 2) ** 2


def test_a_function_object_can_be_swept_from_python(local):
    sweep = {"name": "t", "function": square, "parameters": {"x": {"min": 0, "max": 4}}}
    assert confshape.run(sweep, progress=False).best == 2


def test_scores_stand_for_the_sorted_classes(run):
    source = """
        import numpy as np
        def train(parameters, shuffle=False):
            assert shuffle is False and parameters["weights"] == {0: 1, -1: 5, "007": 2}
            return {"predictions": {"validation": ([3, 1, 2], np.eye(3)[[2, 0, 1]])}}
    """
    (trial,) = run(source, "parameters: {weights: {0: 1, -1: 5, 007: 2}}").trials
    assert trial.confusion["validation"] == {"labels": ["1", "2", "3"], "counts": np.eye(3).tolist()}


def test_a_resumed_torch_function_ends_exactly_as_an_uninterrupted_one(run):
    source = """
        def train(parameters, trial):
            import numpy as np, torch
            weight = torch.nn.Parameter(torch.ones(3))
            optimizer = torch.optim.Adam([weight], parameters["rate"])
            if trial.state:
                weight.data.copy_(trial.state["weight"])
                optimizer.load_state_dict(trial.state["optimizer"])
            for _ in range(trial.epoch, parameters["epochs"]):
                optimizer.zero_grad()
                (loss := ((weight - torch.rand(3) * np.random.rand() / 9) ** 2).sum()).backward()
                optimizer.step()
                trial.state |= {"weight": weight, "optimizer": optimizer.state_dict()}
                yield {"validation/loss": loss}
    """
    text = "metric: validation/loss\nparameters: {epochs: 9, rate: {values: [0.001, 0.1]}}"
    whole, halved = run(source, text), run(source, text, "name=h", "early_terminate={min_epochs: 2}")
    assert [trial.state for trial in halved.trials] == ["pruned", "complete"]
    assert halved.trials[1].curves == whole.trials[1].curves


@pytest.mark.parametrize(
    ("source", "text", "message"),
    [
        ("def train(C, gamma): ...", "parameters: {C: 1, gamma: 2}", "one dict"),
        ("import xgbost\ndef train(parameters): ...", "", "xgbost"),
        ("def train(parameters): ...", "parameters: {C: .inf}", "large number"),
        ("def train(parameters): ...", "parameters: {a: {values: [{b: {values: [1]}}]}}", "inside `values`"),
    ],
)
def test_what_would_go_wrong_in_every_trial_is_refused(run, source, text, message):
    with pytest.raises(InputError, match=message):
        run(source, text)


def test_delete_removes_the_copy_of_data_that_came_from_python(local, tmp_path):
    for name in "ab":
        data = {"train": (np.arange(80.0).reshape(40, 2), np.arange(40) % 2)}
        confshape.run(
            {"name": name, "function": square, "data": data, "parameters": {"x": 1}}, progress=False
        )
    for name, left in (("a", 1), ("b", 0)):
        confshape.delete(name)
        assert len(list((tmp_path / "home" / "inputs").iterdir())) == left
