"""What each release stored must open whole. The folders here are never edited: change the reader instead."""

import json
import shutil
from pathlib import Path

import pytest

import confshape
from confshape.errors import InputError, SweepError
from confshape.home import Home
from confshape.store import keys
from confshape.store.trial_log import TrialLog
from confshape.training.config import TRAINER_VERSION

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def expected(request, local, tmp_path, monkeypatch):
    """Return each sweep's results and predictions, with a copy of the release's home as the current one.

    The trainer is newer than the release's, so that no stored network is found by recomputing its key.
    """
    monkeypatch.setattr(keys, "TRAINER_VERSION", TRAINER_VERSION + 1)
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path, dirs_exist_ok=True))
    # `report` and `pick --set` read the data from the directory that the sweep recorded.
    for path in tmp_path.glob("home/sweeps/*/sweep.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"folder": str(tmp_path)}))
    return json.loads(Path("expected.json").read_text())


def assert_contains(actual, expected, key_path=()):
    """Later releases may add keys, and other processors round differently."""
    if isinstance(expected, dict):
        assert actual.keys() >= expected.keys(), key_path
        for key, value in expected.items():
            assert_contains(actual[key], value, (*key_path, key))
    elif isinstance(expected, list):
        assert len(actual) == len(expected), key_path
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, (*key_path, index))
    else:
        assert actual == (pytest.approx(expected, abs=1e-4) if isinstance(expected, float) else expected), (
            key_path
        )


def get_exported_sweeps(expected):
    return {name: sweep for name, sweep in expected.items() if "predict" in sweep}


def get_results(sweep):
    return {key: sweep["show"][key] for key in ("state", "best", "ranking", "limits", "trials")}


def replace_text(file_name, old, new):
    text = Path(file_name).read_text()
    assert old in text
    Path(file_name).write_text(text.replace(old, new, 1))


def test_this_release_has_its_files():
    assert "dev" in confshape.__version__ or confshape.__version__ in [path.name for path in RELEASES]


def test_sweeps_show_their_results(expected):
    assert [sweep["name"] for sweep in confshape.list_sweeps()] == list(expected)
    for name, sweep in expected.items():
        assert_contains(confshape.show(name).to_json(), get_results(sweep), (name,))
        assert name in confshape.report(name).read_text(encoding="utf-8")


def test_exports_predict_as_they_did(expected):
    Path("own.py").unlink()
    for name, sweep in get_exported_sweeps(expected).items():
        actual = confshape.predict(Path("exports", name), sweep["inputs"])
        assert_contains(actual["predictions"], sweep["predict"]["predictions"], (name,))


def test_sweeps_export_the_same_models(expected):
    for name, sweep in get_exported_sweeps(expected).items():
        confshape.pick(name, "again")
        actual = confshape.predict("again", sweep["inputs"])
        assert_contains(actual["predictions"], sweep["predict"]["predictions"], (name,))
        manifest = json.loads(Path("exports", name, "model.json").read_text())
        del manifest["checksum"], manifest["files"], manifest["provenance"]["why"]
        assert_contains(json.loads(Path("again", "model.json").read_text()), manifest, (name,))


def test_pick_postprocesses_stored_networks_again(expected, local):
    picked = confshape.pick("pairs", "again", overrides={"top_k": 2})
    assert [len(selection.chosen) for selection in picked.places] == [2, 2, 2]
    assert len(confshape.predict("again", "digits-new.npy")["predictions"]) == 6


def test_sweeps_continue_without_training(expected, local):
    # The second run reads the header that the first one wrote in the current format.
    for _ in range(2):
        for name, sweep in expected.items():
            assert_contains(confshape.run(f"{name}.yaml").to_json(), get_results(sweep), (name,))
    assert confshape.retry("pairs").state == "finished"
    assert local.trained() == 0


def test_extended_sweep_keeps_finished_trials_and_trains_new_ones(expected, local):
    old_keys = TrialLog.read_existing(Home.find(), "pairs").load_claimed_keys()
    couplings = ["wu-lin-weng", "learned", "voting"]
    result = confshape.run("pairs.yaml", {"coupling": {"values": couplings}})
    assert_contains(result.to_json()["trials"][:2], expected["pairs"]["show"]["trials"])
    assert result.trials[2].state == "complete"
    assert local.trained() == 6
    assert len(TrialLog.read_existing(Home.find(), "pairs").load_claimed_keys() - old_keys) == 6
    for number in (0, 2):
        assert confshape.pick("pairs", "again", trial=number).trial == number


def test_a_pool_serves_a_new_sweep(expected, local):
    (old_trial,) = expected["pooled"]["show"]["trials"]
    (new_trial,) = confshape.run("pooled.yaml", {"name": "new"}).trials
    assert (new_trial.confusion, local.trained()) == (old_trial["confusion"], 0)


def test_a_teacher_serves_a_new_sweep(expected, local):
    data = json.loads(Path("halved.yaml").read_text())["data"]
    parameters = {"network": "softmax", "epochs": 2, "teacher": "halved"}
    (trial,) = confshape.run({"name": "student", "data": data, "parameters": parameters}).trials
    assert (trial.state, local.trained()) == ("complete", 1)


def test_pruned_trials_train_to_completion_without_early_stopping(expected, local):
    old_trials = expected["halved"]["show"]["trials"]
    assert [trial["state"] for trial in old_trials] == ["pruned", "pruned", "complete"]
    result = confshape.run("halved.yaml", {"early_terminate": None})
    assert [trial.state for trial in result.trials] == ["complete"] * 3
    assert result.trials[2].confusion == old_trials[2]["confusion"]
    # An older trainer's checkpoints are never resumed.
    assert {batch.start_epoch for batch in local.batches} == {0}
    assert local.trained() == 2


@pytest.mark.parametrize("is_upgraded", [False, True])
def test_changed_data_is_refused(expected, is_upgraded):
    if is_upgraded:
        confshape.run("limited.yaml")
    replace_text("flowers.csv", "5.1,3.5,1.4,0.2", "5.2,3.5,1.4,0.2")
    with pytest.raises(InputError, match=r"the hash of the \w+ data was"):
        confshape.run("limited.yaml")
    with pytest.raises(InputError, match="A file has changed since limited ran"):
        confshape.replay("limited", 0)
    assert_contains(confshape.show("limited").to_json(), get_results(expected["limited"]))


@pytest.mark.parametrize("is_upgraded", [False, True])
@pytest.mark.parametrize(
    ("name", "code_name", "old", "new"),
    [("limited", "own:network", "nn.ReLU", "nn.Tanh"), ("function", "own:parabola", "- 1", "- 2")],
)
def test_changed_code_is_refused(expected, name, code_name, old, new, is_upgraded):
    if is_upgraded:
        confshape.run(f"{name}.yaml")
    replace_text("own.py", old, new)
    with pytest.raises(InputError, match=f"the hash of {code_name} was"):
        confshape.run(f"{name}.yaml")


def test_pool_with_other_data_is_refused(expected):
    replace_text("flowers.csv", "5.1,3.5,1.4,0.2", "5.2,3.5,1.4,0.2")
    with pytest.raises(InputError, match=r"cannot be mixed in: the hash of the \w+ data"):
        confshape.run("limited.yaml", {"name": "new", "pool": "limited", "model": "pairwise"})


@pytest.mark.parametrize(
    ("damaged_name", "subject", "sweep_file", "overrides"),
    [
        ("limited", "the train data", "limited.yaml", {}),
        ("limited", "own:network", "limited.yaml", {}),
        ("function", "own:parabola", "function.yaml", {}),
        ("pairs", "the validation data", "pooled.yaml", {"name": "new"}),
    ],
)
def test_missing_hash_is_an_error(expected, damaged_name, subject, sweep_file, overrides):
    trial_log = TrialLog.read_existing(Home.find(), damaged_name)
    hashes = trial_log.header.hashes
    hashes.files.pop(subject, None)
    hashes.splits.pop(subject.removeprefix("the ").removesuffix(" data"), None)
    trial_log.update_header(hashes=hashes)
    with pytest.raises(SweepError, match=f"no hash of {subject}"):
        confshape.run(sweep_file, overrides)
