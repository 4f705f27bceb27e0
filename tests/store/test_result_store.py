from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from confshape.home import Home
from confshape.store.fit_result import FitResult, TrainingStatistics
from confshape.store.result_store import TRAINED, ResultStore, get_result_path


def make_result(key, value):
    array = np.full(3, float(value))
    return FitResult(key, TrainingStatistics("cpu", train_loss=value), {"w": array}, {"test": array})


def make_checkpoint(epoch):
    return {"epoch": np.array(epoch), "diverged": np.array(0), "curves/loss": np.ones(epoch)}


@pytest.fixture
def store(tmp_path):
    return ResultStore(Home(tmp_path), {"test": "a"})


def test_first_weights_under_a_key_stay_with_their_own_logits(store, tmp_path):
    other_store = ResultStore(Home(tmp_path), {"test": "b"})
    transposed = np.arange(6.0).reshape(2, 3).T
    store.add_result(FitResult("key", TrainingStatistics("cpu"), {"w": transposed}, {"test": np.ones(1)}))
    other_store.add_result(make_result("key", 0))
    assert other_store.load_weights("key")["w"].tolist() == [[0, 3], [1, 4], [2, 5]]
    assert store.is_ready("key")
    assert not other_store.is_ready("key")


def test_new_weights_do_not_inherit_the_logits_of_deleted_weights(store, tmp_path):
    store.add_result(make_result("key", 1))
    (tmp_path / get_result_path("key")).unlink()
    ResultStore(Home(tmp_path), {"test": "b"}).add_result(make_result("key", 2))
    assert store.is_trained("key")
    assert not store.is_ready("key")


def test_concurrent_writers_store_one_consistent_result_per_key(store):
    keys = [f"{index % 3:02x}{index:030x}" for index in range(30)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(store.add_result, [make_result(key, value) for key in keys for value in range(4)]))
    for key in keys:
        value = store.load_statistics(key).train_loss
        assert store.load_weights(key)["w"][0] == store.load_logits(key)["test"][0] == value
        assert len(store.list_files(key)) == 2


def test_concurrent_checkpoints_keep_the_latest_epoch(store):
    epochs = np.random.default_rng(0).permutation(20) + 1
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda epoch: store.add_checkpoint("key", make_checkpoint(epoch)), epochs))
    assert store.get_stage("key") == len(store.load_progress("key").curves["loss"]) == 20
    store.add_result(make_result("key", 1))
    store.add_checkpoint("key", make_checkpoint(21))
    assert store.get_stage("key") == TRAINED
    assert {path.suffix for path in store.list_files("key")} == {".safetensors"}
