import pytest

import confshape

RATES = [1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2]
SWEEP = {
    "name": "t",
    "data": {"train": "digits", "validation": 0.3},
    "wave": 100,
    "metric": "validation/loss",
    "early_terminate": {"min_epochs": 1, "eta": 3},
    "parameters": {
        "network": "mlp",
        "widths": [16],
        "epochs": 9,
        "schedule": "constant",
        "learning_rate": {"values": RATES},
    },
}


def run(*overrides, **options):
    return confshape.run(SWEEP, overrides, progress=False, **options)


def epochs_trained(local):
    batches, local.batches = local.batches, []
    return sum(len(batch.tasks) * max(0, batch.target_epoch - batch.start_epoch) for batch in batches)


def lengths(result):
    return [len(next(iter(trial.curves.values()))) for trial in result.trials]


def test_each_rung_keeps_a_third_and_the_survivor_ends_as_in_a_full_search(local, tmp_path):
    result = run()
    assert lengths(result) == [1] * 6 + [3, 3, 9]
    assert [trial.state for trial in result.trials] == ["pruned"] * 8 + ["complete"]
    assert epochs_trained(local) == 9 * 1 + 3 * 2 + 1 * 6
    full = run("early_terminate=null", home=tmp_path / "full")
    assert result.best == full.best == 8
    assert result.trials[8].metrics == pytest.approx(full.trials[8].metrics, rel=1e-3)
    assert result.ranking[1].number in (6, 7)


def test_survivors_spread_over_the_workers_that_were_freed(local):
    local.set_worker_count(3)
    run("repeats=3")
    assert [(batch.target_epoch, len(batch.tasks)) for batch in local.batches] == [(1, 9)] * 3 + [
        (3, 3)
    ] * 3 + [(9, 1)] * 3


def test_without_early_stopping_pruned_trials_go_on_from_where_they_stopped(local):
    run()
    spent = epochs_trained(local)
    assert lengths(run("early_terminate=null")) == [9] * 9
    assert spent + epochs_trained(local) == 9 * 9


@pytest.mark.parametrize("batch_count", [1, 2, 3, 4])
def test_an_interruption_changes_no_decision_and_repeats_no_epoch(local, batch_count):
    def interrupt(batch):
        if len(local.batches) == batch_count:
            raise KeyboardInterrupt

    local.before_batch = interrupt
    with pytest.raises(KeyboardInterrupt):
        run()
    local.before_batch = lambda batch: None
    assert lengths(run()) == [1] * 6 + [3, 3, 9]
    assert epochs_trained(local) == 21


def test_stored_networks_change_no_decision(local):
    run("name=full", "early_terminate=null")
    local.trained()
    assert lengths(run()) == [1] * 6 + [3, 3, 9]
    assert local.trained() == 0


def test_trials_that_share_networks_share_their_fate_and_kinds_are_ranked_apart(local):
    kinds = ["model={values: [multiclass, pairwise]}", "coupling={values: [wu-lin-weng, voting]}"]
    complete = [
        trial.point for trial in run(*kinds, "data.classes=[1, 8, 9]").trials if trial.state == "complete"
    ]
    assert [point["learning_rate"] for point in complete] == [1e-2] * 4


def test_a_trial_that_diverges_on_the_way_fails_alone(local):
    result = run("optimizer=sgd", "learning_rate={values: [1e30, 0.001, 0.01, 0.1]}")
    assert [trial.state for trial in result.trials] == ["failed", "pruned", "pruned", "complete"]
    assert "diverged in epoch 1" in result.trials[0].reason


def test_a_bayes_search_prunes_wave_by_wave(local):
    result = run("method=bayes", "run_cap=18", "wave=6", "learning_rate={min: 1e-6, max: 0.1, log: true}")
    assert len(result.trials) == 18
    assert epochs_trained(local) == sum(lengths(result)) < 18 * 9 / 2
    assert result.trial(result.best).metrics["validation/error"] < 0.1


def test_after_a_change_of_metric_old_and_new_trials_are_judged_alike(local):
    run("metric=validation/error", "learning_rate={values: [0.0003, 0.001, 0.002]}")
    result = run("learning_rate={values: [0.0003, 0.001, 0.002, 0.01, 0.02]}")
    assert result.trial(result.best).point["learning_rate"] >= 0.01


def test_the_number_of_sets_has_no_say_in_who_is_stopped(local):
    result = run("model=pairwise", "data.classes=[1, 8, 9]", "sets={values: [1, 2, 4]}")
    complete = [trial.point for trial in result.trials if trial.state == "complete"]
    assert [(point["learning_rate"], point["sets"]) for point in complete] == [
        (1e-2, 1),
        (1e-2, 2),
        (1e-2, 4),
    ]
