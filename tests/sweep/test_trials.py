"""What a trial's numbers mean."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

import confshape
from confshape.home import Home
from confshape.methods.coupling import couple
from confshape.store.documents import DocumentStore
from confshape.store.fit_result import FitResult, TrainingStatistics
from confshape.store.result_store import ResultStore
from confshape.sweep.file.loading import load
from confshape.sweep.networks.assembly import PostProcessor
from confshape.sweep.networks.jobs import Planner
from confshape.training.plain import plain_module


def run(parameters, data=(), **keys):
    base = {"network": "softmax", "epochs": 5, "learning_rate": 0.05, "batch_size": 64}
    sweep = {"name": "t", "data": {"train": "digits", **dict(data)}, "parameters": base | parameters}
    return confshape.run(sweep | keys, progress=False)


@pytest.mark.parametrize("model", ["multiclass", "pairwise"])
def test_the_recorded_matrix_is_what_the_stored_weights_give_in_plain_torch(local, tmp_path, model):
    parameters = {"model": model, "network": "mlp", "widths": [8], "sets": 2}
    data = {"classes": [9, 3, 5, 8]}
    (trial,) = run(parameters, data).trials
    definition = load({"name": "t", "data": {"train": "digits"} | data, "parameters": parameters})
    test = definition.load_data(tmp_path).sets["test"]
    module = plain_module(definition.configure({}).training.recipe.architecture).eval()
    outputs = []
    confshape.pick("t", tmp_path / "model")
    for network in confshape.load(tmp_path / "model").parts.networks:
        module.load_state_dict({name: torch.tensor(array) for name, array in network.weights.items()})
        outputs.append(module(torch.tensor(test.x) / 255).softmax(1).detach().numpy())
    p = outputs[0] if model == "multiclass" else couple(np.array(outputs)[..., 0].T, 4)
    expected = np.zeros((4, 4), int)
    np.add.at(expected, (test.y, p.argmax(1)), 1)
    assert trial.confusion["test"] == {"labels": ["3", "5", "8", "9"], "counts": expected.tolist()}
    assert trial.metrics["test/error"] == pytest.approx(np.mean(p.argmax(1) != test.y))
    assert trial.metrics["test/loss"] == pytest.approx(-np.log(p[range(len(p)), test.y]).mean(), rel=1e-3)
    assert trial.metrics["weights"] == len(outputs) * sum(each.numel() for each in module.parameters())


def test_metrics_are_means_and_counts_are_sums_over_repeats(local):
    (trial,) = run({"dropout_1": 0.5}, repeats=3).trials
    errors = [repeat["metrics"]["test/error"] for repeat in trial.repeats]
    counts = np.array(trial.confusion["test"]["counts"])
    assert trial.metrics["test/error"] == pytest.approx(np.mean(errors))
    assert trial.metrics["test/error"] == pytest.approx(1 - counts.trace() / counts.sum())
    assert trial.spread["test/error"] == pytest.approx(np.std(errors, ddof=1))
    assert trial.spread["test/loss"] > 0
    assert trial.metrics["test/type_1/8"] == pytest.approx(1 - counts[8, 8] / counts[8].sum())
    assert len(trial.curves["validation/error"]) == 5


def test_second_stage_parameters_share_their_networks(local):
    selections = {"values": ["whole-set", "train-loss", "validation-loss"]}
    parameters = {"model": "pairwise", "sets": {"values": [1, 3]}, "selection": selections}
    assert len(run(parameters, {"classes": [1, 2, 3]}).trials) == 6
    assert local.trained() == 3 * 3


def test_selection_on_validation_data_is_not_scored_on_that_data(tmp_path):
    """Among 300 networks that guess, one looks good on the validation data; cross-fitted, none does."""
    parameters = {"model": "pairwise", "sets": 300, "selection": "validation-error"}
    data = {"train": "digits", "classes": [0, 1], "validation": 0.5}
    definition = load({"name": "t", "data": data, "repeats": 3, "parameters": parameters})
    splits, home = definition.load_data(tmp_path), Home(tmp_path)
    store, configuration, generator = (
        ResultStore.for_splits(home, splits),
        definition.configure({}),
        np.random.default_rng(0),
    )
    pools = [Planner(splits, 0, {}).pool(configuration, repeat) for repeat in range(3)]
    y, luckiest = splits.sets["validation"].y, 1
    for (job,) in (each.jobs for pool in pools for each in pool.values()):
        logits = {name: generator.normal(size=(len(each), 2)) for name, each in splits.sets.items()}
        luckiest = min(luckiest, np.mean(logits["validation"].argmax(1) != y))
        store.add_result(FitResult(job.key, TrainingStatistics("cpu"), {}, logits))
    found = (
        PostProcessor(definition, splits, store.predicted_splits)
        .create_job(configuration, pools, store, DocumentStore(home))
        .run()
    )
    assert luckiest < 0.4
    assert found["metrics"]["validation/error"] == pytest.approx(0.5, abs=0.06)


def test_without_validation_data_nothing_is_best(local):
    result = run(
        {"model": "pairwise", "sets": 2, "selection": "whole-set"}, {"validation": 0, "classes": [1, 8]}
    )
    assert result.best is None
    assert set(result.trials[0].confusion) == {"train", "test"}


def test_a_diverged_trial_fails_alone(local):
    parameters = {"network": "mlp", "optimizer": "sgd", "learning_rate": {"values": [1e30, 0.05]}}
    local.set_worker_count(1)
    result = run(parameters)
    failed, sound = result.trials
    assert len(local.batches) == 1
    assert (failed.state, sound.state, result.best) == ("failed", "complete", 1)
    assert "diverged in epoch 1" in failed.reason
    assert sound.metrics["test/error"] < 0.3
    json.dumps(result.to_json(), allow_nan=False)


def test_the_goal_decides_the_ranking(local):
    parameters = {"epochs": {"values": [1, 8]}, "learning_rate": 0.003}
    assert run(parameters, metric="validation/accuracy").best == 1
    assert run(parameters, metric={"name": "validation/loss", "goal": "maximize"}).best == 0


def test_a_pair_trains_on_its_part_of_the_user_matrix(local):
    matrix = {"diagonal": {7: 0}, "cells": [{"actual": 7, "predicted": 0, "weight": 1}]}
    run({"model": "pairwise", "objective": "confusion", "user_matrix": matrix}, {"classes": [0, 4, 7]})
    parts = {job.member.classes: job.member.user_matrix for batch in local.batches for job in batch.tasks}
    assert parts == {(0, 1): ((1, 0), (0, 1)), (0, 2): ((1, 0), (1, 0)), (1, 2): ((1, 0), (0, 0))}


def test_a_user_matrix_makes_a_deliberate_confusion(local):
    matrix = {"diagonal": {7: 0}, "cells": [{"actual": 7, "predicted": 0, "weight": 1}]}
    (trial,) = run({"objective": "confusion", "user_matrix": matrix}).trials
    sevens = trial.confusion["test"]["counts"][7]
    assert sevens[0] > 0.8 * sum(sevens)


@pytest.mark.parametrize("model", ["multiclass", "pairwise"])
@pytest.mark.parametrize(
    "rule", [{"offsets": {8: {"values": [-3, 3]}}}, {"costs": {"rows": {8: {"values": [0.01, 100]}}}}]
)
def test_a_decision_rule_trades_errors_without_retraining(local, model, rule):
    data = {"classes": [1, 8, 9], "validation": 0.4}
    run({"model": model, "epochs": 1}, data)
    local.trained()
    shy, eager = run({"model": model, "epochs": 1} | rule, data, name="rule").trials
    assert local.trained() == 0
    assert eager.metrics["test/type_1/8"] < shy.metrics["test/type_1/8"]
    assert eager.metrics["test/type_2/8"] > shy.metrics["test/type_2/8"]


def test_a_pareto_sweep_gives_the_trials_that_no_other_beats(local):
    names = ["validation/type_1/8", "validation/type_2/8"]
    result = run({"offsets": {8: {"min": -2, "max": 4, "step": 0.5}}}, {"validation": 0.3}, metric=names)
    scores = np.array([[trial.metrics[name] for name in names] for trial in result.trials])
    unbeaten = [
        n for n, own in enumerate(scores) if not ((scores <= own).all(1) & (scores < own).any(1)).any()
    ]
    assert sorted(result.pareto) == unbeaten
    assert 1 < len(unbeaten) < len(scores)
    assert result.best is None


class TestLimits:
    DATA = (("validation", 0.7),)

    @pytest.mark.parametrize("model", ["multiclass", "pairwise"])
    def test_the_winner_meets_them_with_a_bound(self, local, model):
        result = run({"model": model, "epochs": 2}, self.DATA, limits=[{"actual": 8, "max": 0.2}])
        (bound,) = result.to_json()["limits"]
        assert result.best == 0
        assert bound["errors"] / bound["samples"] < bound["bound"] <= 0.2
        assert not any(name.startswith("certification") for name in result.trials[0].metrics)

    def test_limits_that_conflict_crown_nobody(self, local):
        limits = [{"actual": 8, "max": 0.07}, {"predicted": 8, "max": 0.007}]
        result = run({"epochs": 1, "dropout_1": {"values": [0.9, 0.95]}}, self.DATA, limits=limits)
        assert result.best is None
        assert result.verdict.startswith("No trial meets the limits")
        assert len(result.bounds) == 2

    def test_their_cost_is_measured_against_the_plain_decision(self, local):
        parameters = {"epochs": 2, "decision": {"values": ["argmax", "expected-cost"]}}
        plain, fitted = run(parameters, self.DATA, limits=[{"actual": 8, "max": 0.1}]).trials
        for rate in ("error", "type_1/8", "type_2/8"):
            assert fitted.metrics[f"test/plain/{rate}"] == plain.metrics[f"test/{rate}"]
        assert fitted.metrics["test/type_2/8"] > plain.metrics["test/type_2/8"]
        assert "test/plain/error" not in plain.metrics

    def test_too_little_data_is_said_plainly(self, local):
        result = run({}, limits=[{"actual": 8, "max": 0.01}])
        assert result.best is None
        assert "too little data" in result.verdict

    def test_a_trial_with_less_error_loses_to_one_within_the_limits(self, local):
        parameters = {"epochs": 2, "offsets": {8: {"values": [0, 3]}}}
        result = run(parameters, self.DATA, limits=[{"actual": 8, "max": 0.2}])
        plain, biased = result.trials
        assert plain.metrics["validation/error"] < biased.metrics["validation/error"]
        assert result.best == 1

    def test_no_runner_up_takes_over_when_the_leaders_certificate_fails(self, local):
        result = run({"epochs": {"values": [2, 3]}}, self.DATA, limits=[{"actual": 8, "max": 0.3}])
        assert result.best is not None
        result.leader.repeats[0]["certificate"]["met"] = False
        result = replace(result)
        assert result.best is None
        assert "does not confirm" in result.verdict


def test_analysis_gives_the_change_in_error_paired_by_seed(local):
    parameters = {
        "objective": "confusion",
        "user_matrix": {"floor": {"values": [0, 0.3]}, "zero_columns": [4]},
    }
    low, high = run(parameters, {"validation": 0.4}, repeats=3).trials
    (found,) = confshape.analyze("t").sensitivity
    change = high.metrics["validation/error"] - low.metrics["validation/error"]
    assert found.parameter == "user_matrix.floor"
    assert found.slope.mean == pytest.approx(change / 0.3)
    errors = ([repeat["metrics"]["validation/error"] for repeat in trial.repeats] for trial in (high, low))
    ((level, step),) = found.levels
    assert level == 0.3
    assert (step.low, step.high) == pytest.approx(stats.ttest_rel(*errors).confidence_interval())
