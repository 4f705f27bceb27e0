"""Checkpoints, failing workers, full disks, budgets, and the commands that repair or remove a sweep."""

import errno
import itertools
import os

import pytest
import torch

import confshape
from confshape import InputError, SweepError
from confshape.home import Home
from confshape.sweep.networks import worker

SWEEP = {
    "name": "t",
    "data": {"train": "digits", "classes": [3, 5, 8]},
    "checkpoint_every": "0.000001s",
    "parameters": {"network": "mlp", "widths": [8], "epochs": 6, "dropout_1": {"values": [0, 0.1, 0.2, 0.3]}},
}


def run(*overrides, **options):
    return confshape.run(SWEEP, overrides, progress=False, **options)


def results(result):
    return [(trial.state, trial.metrics, trial.curves) for trial in result.trials]


@pytest.fixture
def undisturbed(local, tmp_path):
    found = results(run(home=tmp_path / "undisturbed"))
    local.trained()
    return found


def files(pattern="*/*"):
    return set((Home.find().path / "networks").glob(pattern))


def test_training_resumes_from_its_checkpoint_to_exactly_the_same_result(local, undisturbed):
    def interrupt(message):
        if message.checkpoints and message.epoch == 4:
            raise KeyboardInterrupt

    local.after_message = interrupt
    with pytest.raises(KeyboardInterrupt):
        run()
    local.after_message, local.batches = lambda message: None, []
    assert results(run()) == undisturbed
    assert sorted(batch.start_epoch for batch in local.batches for _ in batch.tasks) == [0, 0, 4, 4]
    assert not files("*/*.checkpoint")


def test_a_batch_that_is_killed_again_and_again_finishes_as_long_as_it_gets_further(local, undisturbed):
    local.after_message = lambda message: (
        message.checkpoints and message.epoch > local.batches[-1].start_epoch and "pre-empted"
    )
    assert results(run()) == undisturbed
    assert len(local.batches) == 2 * 6


def test_when_no_batch_can_run_the_sweep_stops_with_the_reason(local):
    local.before_batch = lambda batch: "No module named 'torch'"
    with pytest.raises(SweepError, match=r"workers in a row have failed\. No module named 'torch'"):
        run("epochs={min: 1, max: 50}")


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA out of memory"), MemoryError()])
def test_running_out_of_memory_splits_batches_until_they_fit(local, monkeypatch, error):
    real, sizes = worker.Stack, []

    def small_device(recipe, members, *arguments):
        sizes.append(len(members))
        if len(members) > 2:
            raise error
        return real(recipe, members, *arguments)

    monkeypatch.setattr(worker, "Stack", small_device)
    local.set_worker_count(1)
    assert {trial.state for trial in run("repeats=8").trials} == {"complete"}
    assert sizes[0] == 32
    assert sum(size for size in sizes if size <= 2) == 32


@pytest.mark.parametrize("writes", [0, 1, 3, 9, 20, 27, 33, 41])
def test_after_the_disk_fills_the_same_command_continues(local, undisturbed, monkeypatch, writes):
    real, calls = os.fsync, itertools.count()

    def fsync(descriptor):
        if next(calls) >= writes:
            os.ftruncate(descriptor, max(0, os.fstat(descriptor).st_size - 7))
            raise OSError(errno.ENOSPC, "No space left on device")
        real(descriptor)

    with monkeypatch.context() as full, pytest.raises(OSError, match="No space left"):
        full.setattr(os, "fsync", fsync)
        run()
    found = run()
    assert [trial.state for trial in found.trials] == ["complete"] * 4
    for trial, (_, metrics, _) in zip(found.trials, undisturbed, strict=True):
        assert trial.metrics == pytest.approx(metrics, rel=1e-3)


def test_a_time_budget_stops_with_checkpoints_and_the_next_run_goes_on(local, undisturbed, monkeypatch):
    clock = [0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    local.after_message = lambda message: clock.__setitem__(0, clock[0] + 25)
    train_epoch = worker.Stack.train_epoch
    monkeypatch.setattr(
        worker.Stack, "train_epoch", lambda stack: (train_epoch(stack), clock.__setitem__(0, clock[0] + 10))
    )
    local.set_worker_count(1)
    assert run("max_time=1m").state == "interrupted"
    assert len(local.batches) == 1
    assert len(files("*/*.checkpoint")) == 4
    local.set_worker_count(2)
    assert results(run()) == undisturbed


def test_retry_trains_only_the_failed_trials_again(local, monkeypatch):
    real = worker.Stack.diverged
    with monkeypatch.context() as faulty:
        faulty.setattr(
            worker.Stack, "diverged", lambda s, i: 1 if s.members[i].dropout_1 == 0.2 else real(s, i)
        )
        assert [trial.state for trial in run().trials] == ["complete", "complete", "failed", "complete"]
    assert run().trials[2].state == "failed"
    local.trained()
    assert [(trial.state, trial.reason) for trial in confshape.retry("t", progress=False).trials] == [
        ("complete", None)
    ] * 4
    assert local.trained() == 1


def test_replay_gives_the_recorded_trial_and_stores_nothing(local):
    run("model=pairwise", "sets=2", "repeats=2")
    before = files()
    found = confshape.replay("t", 2)
    assert found["replayed"]["metrics"] == pytest.approx(found["recorded"]["metrics"], rel=1e-3)
    assert files() == before


def test_delete_frees_only_what_no_other_sweep_uses(local, tmp_path):
    run()
    run("name=other", "dropout_1={values: [0.2, 0.3, 0.4]}")
    assert confshape.delete("t")["networks"] == 2
    with pytest.raises(InputError, match="no sweep 't'"):
        confshape.show("t")
    for number in range(3):
        picked = confshape.pick("other", tmp_path / "model", trial=number)
        assert (
            confshape.evaluate(tmp_path / "model", "digits")["counts"] == picked.confusion["test"]["counts"]
        )
    assert confshape.delete("other")["networks"] == 3
    assert not list(Home.find().path.glob("*/*/*"))


def test_delete_spares_the_networks_of_a_running_sweep_and_refuses_that_sweep(local):
    run("name=old")

    def delete(batch):
        local.before_batch = lambda batch: None
        assert confshape.delete("old")["networks"] == 0
        with pytest.raises(SweepError, match="already running"):
            confshape.delete("t")

    local.before_batch = delete
    assert {trial.state for trial in run("repeats=2").trials} == {"complete"}
