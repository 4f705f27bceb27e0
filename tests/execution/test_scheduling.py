"""Whole sweeps through the production loop, on the in-process executor."""

import logging
import textwrap
import time
from functools import partialmethod
from itertools import cycle

import pytest
import torch

import confshape
from confshape.errors import SweepError
from confshape.execution import post_processing, task_scheduler
from confshape.execution.failures import FailureKind, classify_error
from confshape.execution.resources import ResourceRequest
from confshape.execution.worker import Worker
from confshape.home import Home
from confshape.store.trial_log import TrialLog
from confshape.sweep.networks import assembly, worker
from confshape.sweep.running import coordinator

NETWORK_SWEEP = {
    "name": "t",
    "data": {"train": "digits", "classes": [3, 5, 8]},
    "checkpoint_every": "0.000001s",
    "parameters": {"network": "mlp", "widths": [8], "epochs": 6, "dropout_1": {"values": [0, 0.1, 0.2, 0.3]}},
}
QUADRATIC = "def fit(parameters):\n    return (parameters['x'] - 0.3) ** 2"
UNIT_RANGE = {"x": {"min": 0.0, "max": 1.0, "step": 1e-6}}


def run_networks(*overrides, **options):
    return confshape.run(NETWORK_SWEEP, overrides, progress=False, **options)


def get_states(result):
    return [trial.state for trial in result.trials]


def record_called_workers(executor, monkeypatch):
    """Return a list whose last item is the id of the worker that runs the current call."""
    worker_ids = []
    execute_call = executor.execute_call
    monkeypatch.setattr(
        executor, "execute_call", lambda call: (worker_ids.append(call.worker_id), execute_call(call))
    )
    return worker_ids


@pytest.fixture
def clock(monkeypatch):
    """A list that holds the value of `time.monotonic`."""
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


@pytest.fixture
def run_function(local, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_function(source, parameters, **keys):
        (tmp_path / "job.py").write_text(textwrap.dedent(source))
        sweep = {"name": "t", "function": "job:fit", "metric": "loss", "parameters": parameters}
        return confshape.run(sweep | keys, progress=False)

    return run_function


def count_open_trials_per_batch(local):
    counts = []
    local.before_batch = lambda batch: counts.append(sum(not t.finished for t in confshape.show("t").trials))
    return counts


def test_a_warning_of_the_trainer_reaches_the_driver_once(local, monkeypatch, caplog):
    training_logger = logging.getLogger("confshape.training")
    monkeypatch.setattr(training_logger, "handlers", [])
    monkeypatch.setattr(training_logger, "propagate", False)
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.setattr(Worker, "__init__", partialmethod(Worker.__init__, owns_process=True))
    local.set_worker_count(2)
    local.before_batch = lambda batch: training_logger.warning("The kernels are off.")
    run_networks()
    assert caplog.messages.count("Warning: The kernels are off.") == 1


def test_bayes_keeps_one_trial_open_per_worker(local, run_function):
    local.set_worker_count(12)
    open_counts = count_open_trials_per_batch(local)
    result = run_function(QUADRATIC, UNIT_RANGE, method="bayes", run_cap=30)
    assert open_counts == [12] * 19 + list(range(11, 0, -1))
    assert all(0 < trial["started"] <= trial["ended"] for trial in result.to_json()["trials"])


@pytest.mark.parametrize("method", ["grid", "random", "bayes"])
def test_wave_finishes_before_the_next_is_proposed(local, run_function, method):
    open_counts = count_open_trials_per_batch(local)
    run_function(QUADRATIC, {"x": {"min": 0, "max": 20}}, method=method, run_cap=7, wave=3)
    assert open_counts == [3, 2, 1, 3, 2, 1, 1]


def test_waves_repeat_exactly_on_any_number_of_workers(local, run_function):
    source = """
        def fit(parameters):
            for epoch in range(1, 10):
                yield (parameters["x"] - 0.3) ** 2 + 1 / epoch
    """
    outcomes = []
    for worker_count in (1, 5):
        local.set_worker_count(worker_count)
        keys = {"method": "bayes", "run_cap": 18, "wave": 6, "early_terminate": {"min_epochs": 1}}
        result = run_function(source, UNIT_RANGE | {"epochs": 9}, name=f"on-{worker_count}", **keys)
        outcomes.append([(trial.point, trial.state, trial.rungs) for trial in result.trials])
    assert outcomes[0] == outcomes[1]
    assert {state for _, state, _ in outcomes[0]} == {"complete", "pruned"}


def test_synchronous_sweep_keeps_its_default_wave_until_it_is_set(local, run_function):
    run_function(QUADRATIC, UNIT_RANGE, method="bayes", run_cap=1)
    TrialLog.read_existing(Home.find(), "t").update_header(is_synchronous=True)
    open_counts = count_open_trials_per_batch(local)
    run_function(QUADRATIC, UNIT_RANGE, method="bayes", run_cap=10)
    run_function(QUADRATIC, UNIT_RANGE, method="bayes", run_cap=13, wave=None)
    assert open_counts == [8, 7, 6, 5, 4, 3, 2, 1, 1, 2, 2, 1]


def test_early_stopping_decides_before_all_trials_reach_the_rung(local, run_function):
    source = """
        def fit(parameters):
            for epoch in range(1, 4):
                yield parameters["x"] * 7 % 12 + 1 / epoch
    """
    local.set_worker_count(4)
    pruned_counts = []
    local.before_batch = lambda batch: pruned_counts.append(get_states(confshape.show("t")).count("pruned"))
    result = run_function(
        source, {"x": {"min": 0, "max": 11}, "epochs": 3}, early_terminate={"min_epochs": 1}
    )
    complete = [trial for trial in result.trials if trial.state == "complete"]
    assert {trial.point["x"] * 7 % 12 for trial in complete} == {0, 1, 2, 3}
    assert [batch.target_epoch for batch in local.batches] == [1] * 12 + [3] * 4
    # The twelfth trial has not reached the rung when others are pruned.
    assert pruned_counts[11] > 0


def test_planning_window_bounds_the_open_trials(local, run_function, monkeypatch):
    monkeypatch.setattr(coordinator, "_MIN_PLANNING_WINDOW", 6)
    monkeypatch.setattr(coordinator, "_PLANNED_TRIALS_PER_SLOT", 1)
    open_counts = count_open_trials_per_batch(local)
    assert get_states(run_function(QUADRATIC, {"x": {"min": 1, "max": 20}})) == ["complete"] * 20
    assert max(open_counts) == 6


def test_cuda_error_fails_one_call_and_replaces_its_worker(local, run_function):
    source = """
        def fit(parameters):
            if parameters["x"] == 1:
                raise RuntimeError("CUDA error: device-side assert triggered")
            return 1 / (parameters["x"] - 2)
    """
    local.set_worker_count(1)
    result = run_function(source, {"x": {"min": 0, "max": 3}})
    assert get_states(result) == ["complete", "failed", "failed", "complete"]
    assert "device-side assert" in result.trials[1].reason
    # The ZeroDivisionError keeps the second worker.
    assert len(local.requests) == 2


def test_cuda_error_in_a_stack_fails_only_its_trial(local, monkeypatch):
    create_stack = worker.Stack

    def create_faulty_stack(recipe, members, *arguments):
        if any(member.dropout_1 == 0.2 for member in members):
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return create_stack(recipe, members, *arguments)

    monkeypatch.setattr(worker, "Stack", create_faulty_stack)
    assert get_states(run_networks("repeats=3")) == ["complete", "complete", "failed", "complete"]


def test_gpu_out_of_memory_halves_the_calls_per_gpu(local, run_function, monkeypatch):
    source = """
        import torch
        def fit(parameters, trial):
            if torch.get_test_gpu_fraction() < 0.5:
                raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20 GiB")
            return {"loss": 0, "is_cuda": trial.device == "cuda"}
    """
    worker_ids = record_called_workers(local, monkeypatch)
    monkeypatch.setattr(torch, "get_test_gpu_fraction", lambda: worker_ids[-1].request.gpu, raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    local.nodes = {"in-process": {"CPU": 8, "GPU": 1}}
    result = run_function(source, {"x": {"min": 1, "max": 12}})
    assert [trial.metrics for trial in result.trials] == [{"loss": 0, "is_cuda": 1}] * 12
    assert list(dict.fromkeys(request.gpu for request in local.requests)) == [0.125, 0.25, 0.5]


def test_call_that_never_fits_fails_alone_and_concurrency_recovers(local, run_function, caplog):
    source = "def fit(parameters):\n    return 1 if parameters['x'] else bytearray(2**60)"
    local.set_worker_count(4)
    with caplog.at_level(logging.INFO):
        result = run_function(source, {"x": {"min": 0, "max": 29}})
    assert get_states(result) == ["failed"] + ["complete"] * 29
    assert "MemoryError" in result.trials[0].reason
    assert [int(text.split()[2]) for text in caplog.messages if text.startswith("Training")] == [4, 2, 1, 4]


def test_call_that_is_alone_on_its_node_fails_without_slowing_the_cluster(local, run_function, caplog):
    source = "def fit(parameters):\n    return 1 if parameters['x'] else bytearray(2**60)"
    local.nodes = {f"node-{index}": {"CPU": 1} for index in range(4)}
    start_worker = local.start_worker
    node_ids = cycle(local.nodes)
    local.start_worker = lambda worker_id, request, on_started, on_failure: start_worker(
        worker_id, request, lambda _: on_started(next(node_ids)), on_failure
    )
    assert get_states(run_function(source, {"x": {"min": 0, "max": 7}})) == ["failed"] + ["complete"] * 7
    assert "less concurrency" not in caplog.text


def test_out_of_memory_beside_calls_of_an_earlier_gpu_fraction_is_retried(local, run_function, monkeypatch):
    source = """
        import torch
        def fit(parameters):
            if parameters["x"] == 4 and torch.held_calls:
                raise torch.OutOfMemoryError("CUDA out of memory")
            return 1
    """
    held_calls = []
    monkeypatch.setattr(torch, "held_calls", held_calls, raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    local.nodes = {"in-process": {"CPU": 4, "GPU": 1}}
    execute_call = local.execute_call

    def hold_the_first_call(call):
        if call.method is Worker.start_batch and call.arguments[0].tasks[0].parameters["x"] == 1:
            held_calls.append(call)
            return
        # Ray places a request for the whole GPU only after the held call has ended.
        while held_calls and call.worker_id.request.gpu == 1:
            execute_call(held_calls.pop())
        execute_call(call)

    local.execute_call = hold_the_first_call
    assert get_states(run_function(source, {"x": {"min": 1, "max": 4}})) == ["complete"] * 4


def test_cuda_errors_in_every_batch_stop_the_sweep(local, run_function):
    source = "def fit(parameters):\n    raise RuntimeError('CUDA error: no kernel image is available')"
    local.set_worker_count(1)
    with pytest.raises(SweepError, match=r"13 workers in a row.*no kernel image"):
        run_function(source, {"x": {"min": 1, "max": 30}})


def test_few_calls_spread_over_all_gpus(local, run_function, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    local.nodes = {"in-process": {"CPU": 96, "GPU": 4}}
    run_function(QUADRATIC, UNIT_RANGE, method="random", run_cap=16, wave=8)
    assert {request.gpu for request in local.requests} == {0.5}


def test_workers_that_post_process_calls_are_kept(local, run_function, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(post_processing, "_MAX_INLINE_SECONDS", -1)
    monkeypatch.setattr("confshape.execution.task_scheduler._POLL_INTERVAL_SECONDS", 0)
    local.nodes = {"in-process": {"CPU": 3, "GPU": 1}}
    result = run_function(QUADRATIC, {"x": {"min": 1, "max": 12}}, resources={"gpu": 1})
    assert get_states(result) == ["complete"] * 12
    assert 1 <= local.requests.count(ResourceRequest(1)) <= 2


def test_bayes_waits_for_results_when_no_core_is_free_to_post_process(local, run_function, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(post_processing, "_MAX_INLINE_SECONDS", -1)
    local.nodes = {"in-process": {"CPU": 1, "GPU": 1}}
    open_counts = count_open_trials_per_batch(local)
    run_function(QUADRATIC, UNIT_RANGE, method="bayes", run_cap=10)
    assert max(open_counts) == 2


def test_gpu_without_cuda_falls_back_to_all_cores(local, run_function, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    local.nodes = {"in-process": {"CPU": 4, "GPU": 1}}
    assert get_states(run_networks("name=networks")) == ["complete"] * 4
    assert local.requests == [ResourceRequest(1, 1)] + [ResourceRequest(1)] * 4
    assert "cannot use through CUDA" in caplog.text
    source = "def fit(parameters, trial):\n    return float(trial.device == 'cuda')"
    assert run_function(source, {"x": 1}).trials[0].metrics == {"loss": 0}


def test_trial_timeout_fails_only_the_slow_member_of_a_stack(local, clock):
    def advance_clock(message):
        clock[0] += 40 if any(task.member.dropout_1 == 0.2 for task in local.batches[-1].tasks) else 1

    local.set_worker_count(1)
    local.after_message = advance_clock
    train_epoch = worker.Stack.train_epoch
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            worker.Stack, "train_epoch", lambda stack: (train_epoch(stack), clock.append(clock.pop() + 1))
        )
        result = run_networks("trial_timeout=1m", "epochs=20")
    assert get_states(result) == ["complete", "complete", "failed", "complete"]
    assert "exceeded trial_timeout (60 s)" in result.trials[2].reason


def test_stall_is_named_and_the_next_run_starts_with_the_other_trials(local, run_function, clock, caplog):
    def wait_without_reply(timeout):
        clock[0] += 31
        if "No progress" in caplog.text:
            raise KeyboardInterrupt

    def hang_in_first_trial(call):
        if call.method is Worker.start_batch:
            local.wait_for_events = wait_without_reply
        else:
            type(local).execute_call(local, call)

    local.set_worker_count(1)
    local.execute_call = hang_in_first_trial
    with pytest.raises(KeyboardInterrupt):
        run_function(QUADRATIC, {"x": {"values": [5, 6, 7]}})
    assert "from trial 0. To fail trials that hang, set trial_timeout." in caplog.text
    del local.execute_call, local.wait_for_events
    run_function(QUADRATIC, {"x": {"values": [5, 6, 7]}})
    assert [batch.tasks[0].parameters["x"] for batch in local.batches] == [6, 7, 5]


def test_running_batch_is_split_for_nodes_that_join(local, clock, monkeypatch):
    def add_nodes(message):
        clock[0] += 2
        local.nodes["new"] = {"CPU": 3}

    train_epoch = worker.Stack.train_epoch
    monkeypatch.setattr(
        worker.Stack, "train_epoch", lambda stack: (train_epoch(stack), clock.append(clock.pop() + 1))
    )
    local.set_worker_count(1)
    local.is_elastic = True
    local.after_message = add_nodes
    assert get_states(run_networks("resources.gpu=0")) == ["complete"] * 4
    assert [len(batch.tasks) for batch in local.batches] == [4, 1, 1, 1, 1]
    assert all(batch.start_epoch > 0 for batch in local.batches[1:])


def test_expensive_post_processing_on_workers_gives_the_inline_result(local, monkeypatch, tmp_path):
    overrides = "model=pairwise", "sets=2", "dropout_1=0", "selection={values: [train-loss, validation-loss]}"
    expected = run_networks(*overrides, home=tmp_path / "inline")
    monkeypatch.setattr(assembly, "_MAX_INLINE_SCORE_COUNT", 0)
    monkeypatch.setattr(post_processing.PostProcessingJob, "run", None)
    shared_values = []
    local.put_object = lambda value: shared_values.append(value) or value
    actual = run_networks(*overrides)
    assert [(t.metrics, t.repeats) for t in actual.trials] == [
        (t.metrics, t.repeats) for t in expected.trials
    ]
    # Both trials read the same two sets, which are transferred once.
    assert sum(isinstance(value, assembly.SetOutputs) for value in shared_values) == 2


@pytest.mark.parametrize("is_elastic", [False, True])
def test_post_processing_uses_the_cores_beside_a_gpu_worker(local, monkeypatch, is_elastic):
    monkeypatch.setattr(assembly, "_MAX_INLINE_SCORE_COUNT", 0)
    monkeypatch.setattr(task_scheduler, "_POLL_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    local.nodes = {"in-process": {"CPU": 3, "GPU": 1}}
    local.is_elastic = is_elastic
    assert get_states(run_networks("resources.gpu=1")) == ["complete"] * 4
    assert [len(batch.tasks) for batch in local.batches] == [4]
    assert local.requests == [ResourceRequest(1, 1), ResourceRequest(1), ResourceRequest(1)]


def test_cheap_jobs_of_a_large_batch_run_as_one_job_on_a_worker(local, monkeypatch, tmp_path):
    overrides = "epochs=1", "dropout_1={min: 0, max: 0.7, step: 0.005}"
    local.set_worker_count(1)
    with monkeypatch.context() as patch:
        patch.setattr(post_processing, "_MIN_GROUP_SIZE", 1000)
        expected = run_networks(*overrides, home=tmp_path / "inline")
    group_sizes = []
    combine_jobs = post_processing._combine_jobs
    monkeypatch.setattr(
        post_processing, "_combine_jobs", lambda jobs: group_sizes.append(len(jobs)) or combine_jobs(jobs)
    )
    assert [trial.repeats for trial in run_networks(*overrides).trials] == [
        t.repeats for t in expected.trials
    ]
    assert group_sizes == [47, 47]
    assert confshape.pick("t", tmp_path / "model", trial=0).out


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (RuntimeError("CUDA error: out of memory"), FailureKind.GPU_OUT_OF_MEMORY),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"), FailureKind.GPU_OUT_OF_MEMORY),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), FailureKind.HOST_OUT_OF_MEMORY),
        (RuntimeError("Triton Error [CUDA]: an illegal memory access"), FailureKind.CUDA_ERROR),
        (RuntimeError("429 RESOURCE_EXHAUSTED: quota"), FailureKind.TASK_ERROR),
        (AssertionError("Torch not compiled with CUDA enabled"), FailureKind.TASK_ERROR),
    ],
)
def test_classify_error(error, kind):
    assert classify_error(error, FailureKind.TASK_ERROR) is kind
