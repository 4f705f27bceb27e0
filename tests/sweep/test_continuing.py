import json

import numpy as np
import pytest

import confshape
from confshape import InputError, SweepError
from confshape.home import Home
from confshape.store.trial_log import TrialLog

SWEEP = {
    "name": "t",
    "data": {"train": "digits", "classes": [3, 8]},
    "parameters": {"network": "softmax", "epochs": 2, "dropout_1": {"values": [0, 0.1, 0.2, 0.3]}},
}


def run(*overrides):
    return confshape.run(SWEEP, overrides, progress=False)


def interrupt_after(local, batches):
    def before_batch(batch):
        if len(local.batches) == batches:
            raise KeyboardInterrupt

    local.before_batch = before_batch
    with pytest.raises(KeyboardInterrupt):
        run()
    local.before_batch = lambda batch: None


def test_a_finished_sweep_runs_nothing_again(local):
    first = run().to_json()
    local.trained()
    assert run().to_json() == first == confshape.show("t").to_json()
    assert local.trained() == 0


def test_check_foresees_that_an_edit_will_be_refused(local):
    run()
    assert confshape.check(SWEEP, ["dropout_1={values: [0.5]}"]).notes == []
    (note,) = confshape.check(SWEEP, ["seed=1"]).notes
    assert "seed was 0, and is now 1" in note


def test_an_interrupted_sweep_trains_only_what_it_lacks(local):
    interrupt_after(local, 1)
    assert confshape.show("t").state == "interrupted"
    assert "running" not in {trial.state for trial in confshape.show("t").trials}
    assert local.trained() == 2
    assert [trial.state for trial in run().trials] == ["complete"] * 4
    assert local.trained() == 2


def test_added_values_and_a_new_dimension_run_only_the_new_points(local):
    run()
    local.trained()
    assert len(run("dropout_1={values: [0.4, 0, 0.1, 0.2, 0.3]}").trials) == 5
    assert local.trained() == 1
    result = run("epochs={values: [2, 3]}")
    assert local.trained() == 4
    assert result.trials[0].point == {"epochs": 2, "dropout_1": 0}


@pytest.mark.parametrize("edit", ["dropout_1={values: [0, 0.3]}", "run_cap=2"])
def test_points_that_an_edit_drops_are_not_trained(local, edit):
    interrupt_after(local, 0)
    assert [trial.state for trial in run(edit).trials] == ["complete"] * 2
    assert local.trained() == 2
    assert [trial.number for trial in run().trials] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("epochs=3", "epochs was 2, and is now 3"),
        ("seed=1", "seed was 0, and is now 1"),
        ("repeats=2", "repeats was 1"),
        ("data.classes=[3, 9]", "data.classes was"),
        ("data.split_seed=1", "data.split_seed was 0, and is now 1. Undo"),
    ],
)
def test_an_edit_that_breaks_comparison_is_refused_and_loses_nothing(local, edit, message):
    before = run().to_json()
    with pytest.raises(InputError, match=message):
        run(edit)
    assert confshape.show("t").to_json() == before


def test_an_edited_matrix_file_is_noticed(local, tmp_path):
    path = tmp_path / "u.csv"
    path.write_text("1,0\n0,1\n")
    run("objective=confusion", f"user_matrix={path}")
    path.write_text("1,0\n0,2\n")
    with pytest.raises(InputError, match=r"u\.csv was"):
        run("objective=confusion", f"user_matrix={path}")
    with pytest.raises(InputError, match=r"u\.csv was"):
        confshape.replay("t", 0)


def test_a_dropped_matrix_file_may_be_deleted(local, tmp_path):
    first, second = tmp_path / "x.csv", tmp_path / "y.csv"
    first.write_text("1,0\n0,1\n")
    second.write_text("1,0\n0,2\n")
    run("objective=confusion", f"user_matrix={{values: [{first}, {second}]}}")
    first.unlink()
    assert len(run("objective=confusion", f"user_matrix={{values: [{second}]}}").trials) == 8


def test_a_sweep_with_no_result_may_be_edited_freely(local):
    assert {trial.state for trial in run("network=mlp", "optimizer=sgd", "learning_rate=1e30").trials} == {
        "failed"
    }
    assert [trial.state for trial in run().trials] == ["complete"] * 4


def test_stored_networks_predict_new_splits_without_training(local):
    first = run()
    local.trained()
    for path in (Home.find().path / "networks").glob("*/*.*.safetensors"):
        path.unlink()
    second = run("name=other")
    assert local.trained() == 0
    assert [trial.confusion for trial in second.trials] == [trial.confusion for trial in first.trials]


def test_a_member_that_kills_workers_is_isolated_and_tried_again_next_time(local):
    local.before_batch = lambda batch: (
        any(job.member.dropout_1 == 0.2 for job in batch.tasks) and "out of memory"
    )
    with pytest.raises(SweepError, match="Trial 2: out of memory"):
        run()
    assert [trial.state == "complete" for trial in confshape.show("t").trials] == [True, True, False, True]
    local.trained()
    local.before_batch = lambda batch: None
    assert [(trial.state, trial.reason) for trial in run().trials] == [("complete", None)] * 4
    assert local.trained() == 1


def test_a_trial_log_cut_off_anywhere_continues_to_the_same_results(local):
    expected = [trial.metrics for trial in run().trials]
    log = TrialLog.for_sweep(Home.find(), "t").directory / "trials.jsonl"
    content = log.read_bytes()
    for end in np.random.default_rng(0).integers(0, len(content), 8):
        log.write_bytes(content[:end])
        assert [trial.metrics for trial in run().trials] == expected


def test_a_second_driver_is_refused_while_readers_see_the_sweep_running(local):
    seen = []

    def before_batch(batch):
        if not seen:
            seen.append(confshape.list_sweeps()[0]["state"])
            with pytest.raises(SweepError, match="already running"):
                run()

    local.before_batch = before_batch
    run()
    assert seen == ["running"]


def test_a_newer_format_is_refused(local):
    run()
    path = TrialLog.for_sweep(Home.find(), "t").directory / "sweep.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(SweepError, match="format 99"):
        confshape.show("t")


def test_any_name_has_a_folder_of_its_own_inside_the_home(local):
    names = ["../x", "X", "x", "é [bold]"]
    for name in names:
        confshape.run(SWEEP | {"name": name}, progress=False)
    assert [row["name"] for row in confshape.list_sweeps()] == names
    with pytest.raises(InputError, match=r"Did you mean 'é \[bold\]'"):
        confshape.show("é [bolt]")
