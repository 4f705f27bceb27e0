"""The worker's logic, in this process, against a real SQLite store."""

import contextlib
import math
import shutil

import pytest
from mlflow import MlflowClient

from confshape.results.tracking import experiments
from confshape.results.tracking.experiments import (
    delete_sweep,
    list_runs,
    open_experiment,
    read_idle_experiment,
)
from confshape.results.tracking.runs import Runs
from confshape.results.tracking.uris import sqlite_path

NO_RESULTS = {"metrics": {}, "spread": {}, "curves": {}, "confusion": {}, "ended": None}


class Died(Exception):
    pass


class Mortal:
    """A client that carries out so many calls, and then no more."""

    def __init__(self, client, calls):
        self.client, self.calls, self.tracking_uri = client, calls, client.tracking_uri

    def __getattr__(self, name):
        self.calls -= 1
        if self.calls < 0:
            raise Died
        return getattr(self.client, name)


@pytest.fixture
def client(uri):
    return MlflowClient(uri)


@pytest.fixture
def start(client, tmp_path):
    """Does what a new worker does."""

    def start(calls=math.inf, sweep_id="id"):
        key = open_experiment(client, "sweep", tmp_path / "artifacts")
        found = [run for page in list_runs(client, key, sweep_id) for run in page]
        return Runs(Mortal(client, calls), key, sweep_id, found)

    return start


@pytest.mark.parametrize("restart", [False, True])
def test_one_run_follows_a_trial_through_its_states(restart, start, trial, uri, runs_of, assert_logged):
    runs, ids = start(), set()
    assert runs.log(trial(state="pending", **NO_RESULTS)) is None
    assert runs_of(uri) == {}
    for state, status in [
        ("running", "RUNNING"),
        ("interrupted", "KILLED"),
        ("running", "RUNNING"),
        ("pending", "KILLED"),
        ("failed", "FAILED"),
        ("running", "RUNNING"),
    ]:
        runs = start() if restart else runs
        runs.log(trial(state=state, reason="diverged", **NO_RESULTS))
        run = runs_of(uri)[0]
        assert run.info.status == status
        assert run.data.tags.get("reason") == ("diverged" if state == "failed" else None)
        ids.add(run.info.run_id)
    assert ids == {runs.log(trial())}
    assert_logged(uri, runs_of(uri)[0])


@pytest.mark.parametrize("restart", [False, True])
def test_a_pruned_trial_finishes_and_can_be_retried(restart, start, trial, uri, runs_of, assert_logged):
    runs = start()
    first = runs.log(trial(state="running", **NO_RESULTS))
    runs.log(trial(state="pruned", reason="fell behind", metrics={"epochs": 3}, spread={}, confusion={}))
    run = runs_of(uri)[0]
    assert (run.info.run_id, run.info.status, run.data.metrics["epochs"]) == (first, "FINISHED", 3)
    assert (run.data.tags["state"], run.data.tags["reason"]) == ("pruned", "fell behind")
    runs = start() if restart else runs
    runs.log(trial(state="running", **NO_RESULTS))
    run = runs_of(uri)[0]
    assert (run.info.status, run.data.metrics, "state" in run.data.tags) == ("RUNNING", {}, False)
    runs.log(trial())
    assert_logged(uri, runs_of(uri)[0])


def test_only_open_runs_are_abandoned(start, trial, uri, runs_of):
    for number, state in enumerate(["complete", "running", "failed"]):
        start().log(trial(number, state=state))
    start().abandon()
    assert [runs_of(uri)[n].info.status for n in range(3)] == ["FINISHED", "KILLED", "FAILED"]


@pytest.mark.parametrize("other", [None, "sweep", "run", "model"])
def test_deleting_a_sweep_spares_everything_else(other, start, trial, client):
    ids = [start().log(trial(number)) for number in range(2)]
    key = client.get_experiment_by_name("sweep").experiment_id
    if other == "sweep":
        start(sweep_id="other").log(trial())
    elif other:
        (client.create_run if other == "run" else client.create_logged_model)(key)
    assert [delete_sweep(client, name, "id") for name in ("sweep", "sweep", "unknown")] == [2, 0, 0]
    assert {client.get_run(run_id).info.lifecycle_stage for run_id in ids} == {"deleted"}
    assert client.get_experiment(key).lifecycle_stage == ("active" if other else "deleted")
    assert len(client.search_runs([key])) == (other in ("sweep", "run"))


def test_a_logged_trial_costs_no_call(start, trial):
    run_id = start().log(trial())
    assert start(calls=0).log(trial(run_id=run_id)) == run_id


def test_dying_at_any_step_doubles_and_loses_nothing(start, trial, uri, runs_of, assert_logged):
    for calls in range(8):
        with contextlib.suppress(Died):
            runs = start(calls)
            runs.log(trial(calls, state="running", **NO_RESULTS | {"curves": {"validation/error": [0.3]}}))
            runs.log(trial(calls))
        start().log(trial(calls))
        assert_logged(uri, runs_of(uri)[calls])


@pytest.mark.parametrize("calls", [2, math.inf])
def test_a_trial_beyond_every_limit_is_logged_whole(calls, start, trial, client):
    large = trial(
        parameters={
            "long": "é" * 9000,
            "diagonal": {f"[{n}]": n for n in range(150)},
            "cells": [{"weight": 1}],
        },
        point={"long": "x" * 900},
        metrics={"test/type-1/a>b": 0.5, "loss": math.nan, "worst": math.inf},
        curves={"loss": [1 / epoch for epoch in range(1, 1301)]},
        confusion={"../odd name?": {"labels": ["a", "b"], "counts": [[1, 0], [0, 1]]}},
    )
    with contextlib.suppress(Died):
        start(calls).log(large)
    run = client.get_run(start().log(large))
    assert len(run.data.params) == 152
    assert (run.data.params["diagonal.:5B7:5D"], run.data.params["cells.0.weight"]) == ("7", "1")
    assert run.data.metrics["test/type-1/a:3Eb"] == 0.5
    assert len(client.get_metric_history(run.info.run_id, "curve/loss")) == 1300
    assert len(client.list_artifacts(run.info.run_id, "confusion")) == 2


@pytest.mark.parametrize(
    "earlier", [{"metrics": {"validation/error": 0.9}}, {"parameters": {"network": "cnn"}}]
)
def test_a_run_that_disagrees_is_replaced(earlier, start, trial, uri, runs_of, assert_logged):
    runs = start()
    assert runs.log(trial(**earlier)) != runs.log(trial())
    assert_logged(uri, runs_of(uri)[0])


def test_later_results_join_the_run_and_keep_the_users_notes(start, trial, client):
    run_id = start().log(trial(metrics={}, point={}))
    client.set_tag(run_id, "note", "promising")
    assert start().log(trial()) == run_id
    run = client.get_run(run_id)
    assert (run.info.run_name, run.data.tags["note"]) == ("#0 dropout_1=0.25", "promising")
    assert run.data.metrics["weights"] == 9454


def test_the_best_tag_moves(start, trial, uri, runs_of):
    for number in (0, 1):
        start().log(trial(number))
    for best, tagged in [(0, [0]), (1, [1]), (5, []), (0, [0]), (None, [])]:
        start().mark_best(best)
        assert [number for number, run in runs_of(uri).items() if "best" in run.data.tags] == tagged


@pytest.mark.parametrize("lost", ["run", "experiment", "artifacts"])
def test_what_was_deleted_is_made_again(lost, start, trial, client, uri, tmp_path, runs_of, assert_logged):
    for _ in range(2):
        run = client.get_run(start().log(trial())).info
        if lost == "run":
            client.delete_run(run.run_id)
        elif lost == "experiment":
            client.delete_experiment(run.experiment_id)
        else:
            shutil.rmtree(tmp_path / "artifacts")
    assert start().log(trial()) != run.run_id
    assert_logged(uri, runs_of(uri)[0])


def test_a_doubled_run_is_removed(start, trial, uri, runs_of):
    first, second = start(), start()
    ids = {first.log(trial()), second.log(trial())}
    assert start().log(trial()) == runs_of(uri)[0].info.run_id in ids


def test_an_earlier_sweep_of_the_same_name_is_left_alone(start, trial, client):
    earlier = start(sweep_id="earlier").log(trial(state="failed"))
    assert start().log(trial()) != earlier
    assert client.get_run(earlier).info.status == "FAILED"


def test_the_direct_query_agrees_with_a_paged_search(start, trial, client, monkeypatch):
    runs = start()
    ids = [runs.log(trial(number)) for number in range(6)]
    runs.mark_best(2)
    client.delete_run(ids[1])
    start(sweep_id="other").log(trial())
    key = client.get_experiment_by_name("sweep").experiment_id
    [direct] = list_runs(client, key, "id")
    monkeypatch.setattr(experiments, "sqlite_path", lambda uri: None)
    monkeypatch.setattr(experiments, "_PAGE", 2)
    assert list(list_runs(client, key, "id")) == [direct[:2], direct[2:4], direct[4:]]
    assert sorted(run.number for run in direct) == ["0", "2", "3", "4", "5"]


@pytest.mark.parametrize(
    "fault", ["open run", "deleted experiment", "deleted artifacts", "deleted file", "empty file", "bad file"]
)
def test_read_idle_experiment_defers_to_mlflow_after_fault(fault, start, client, uri, tmp_path, trial):
    experiment_id = open_experiment(client, "sweep", tmp_path / "artifacts")
    run_id = start().log(trial())
    assert read_idle_experiment(uri, "sweep", "id") == (
        experiment_id,
        *list_runs(client, experiment_id, "id"),
    )
    assert read_idle_experiment(uri, "sweep", "another id") is None
    assert read_idle_experiment(uri, "another name", "id") is None
    path = sqlite_path(uri)
    {
        "open run": lambda: client.update_run(run_id, "RUNNING"),
        "deleted experiment": lambda: client.delete_experiment(experiment_id),
        "deleted artifacts": lambda: shutil.rmtree(tmp_path / "artifacts"),
        "deleted file": path.unlink,
        "empty file": lambda: path.write_bytes(b""),
        "bad file": lambda: path.write_bytes(b"not a database" * 100),
    }[fault]()
    assert read_idle_experiment(uri, "sweep", "id") is None
    assert path.exists() == (fault != "deleted file")
