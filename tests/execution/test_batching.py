import pytest
from hypothesis import given
from hypothesis import strategies as st

from confshape import InputError
from confshape.execution.batching import split_into_batches
from confshape.execution.capacity import Capacity
from confshape.execution.resources import ResourceConfig, ResourceRequest
from confshape.execution.task_queue import TaskQueue
from confshape.execution.tasks import Device
from confshape.machine import allotted_cpus
from confshape.sweep.functions.learner import FunctionLearner
from confshape.sweep.networks.jobs import Job
from confshape.sweep.networks.learner import NetworkLearner
from confshape.training.architectures import Architecture
from confshape.training.config import Member, Recipe
from confshape.training.sizing import stack_size

SMALL = Architecture("small-cnn", (4, 4, 16), (1, 28, 28), 2)
NODES = [{"CPU": 8}, {"CPU": 4, "GPU": 2, "accelerator_type:A100": 1}, {"CPU": 4, "GPU": 1}]
NETWORKS = NetworkLearner([])
CPU = Device("cpu")
GPU = Device("cuda", 2**36)


def make_tasks(epoch_counts):
    return [
        Job(
            str(index),
            Recipe(SMALL, "sgd", "constant", 128, epochs),
            Member((0, 1), index, 0.1),
            1000 + index % 7,
        )
        for index, epochs in enumerate(epoch_counts)
    ]


def make_capacity(config, nodes, learner=NETWORKS, tasks=(), is_elastic=False):
    capacity = Capacity(ResourceConfig(**config), learner, tasks, is_elastic)
    capacity.update_nodes({str(index): node for index, node in enumerate(nodes)})
    return capacity


@given(st.lists(st.integers(1, 3), max_size=150), st.integers(1, 9))
def test_each_task_is_in_one_batch_with_its_batch_key(epoch_counts, worker_count):
    batches = split_into_batches(make_tasks(epoch_counts), NETWORKS, CPU, worker_count, {})
    assert sorted(int(task.key) for batch in batches for task in batch) == list(range(len(epoch_counts)))
    assert len(batches) >= min(worker_count, len(epoch_counts))
    for batch in batches:
        (recipe,) = {task.recipe for task in batch}
        assert len(batch) <= stack_size(recipe, "cpu")


def test_tasks_are_split_evenly_between_workers():
    sizes = [len(batch) for batch in split_into_batches(make_tasks([24] * 45), NETWORKS, CPU, 4, {})]
    assert len(sizes) % 4 == 0
    assert max(sizes) - min(sizes) <= 1


def test_batches_fit_device_memory():
    small, large = (
        max(map(len, split_into_batches(make_tasks([24] * 500), NETWORKS, Device("cuda", size), 1, {})))
        for size in (2**27, 2**36)
    )
    assert small < 100
    assert large == 500


def test_waiting_tasks_are_batched_again_when_workers_join():
    queue = TaskQueue(NETWORKS)
    for task in make_tasks([24] * 32):
        queue.add(task, 24, 0)
    batches = [queue.pop(GPU, 2, 2), *(queue.pop(GPU, 4, 4) for _ in range(4))]
    assert [len(batch.tasks) for batch in batches] == [16, 4, 4, 4, 4]
    assert len({task.key for batch in batches for task in batch.tasks}) == 32
    assert not queue


@given(st.lists(st.tuples(st.integers(0, 40), st.sampled_from([CPU, GPU]), st.integers(1, 5)), max_size=12))
def test_queue_returns_each_task_once_for_any_sequence_of_devices(operations):
    tasks = iter(make_tasks([2, 3] * 240))
    queue = TaskQueue(NETWORKS)
    added_keys = []
    popped_keys = []
    for task_count, device, slot_count in operations:
        for _, task in zip(range(task_count), tasks, strict=False):
            queue.add(task, task.epochs, 0)
            added_keys.append(task.key)
        if queue:
            batch = queue.pop(device, slot_count, slot_count)
            assert len(batch.tasks) <= NETWORKS.get_max_batch_size(batch.tasks[0], device)
            popped_keys += [task.key for task in batch.tasks]
    assert len(queue) == len(added_keys) - len(popped_keys)
    assert sorted(popped_keys + [task.key for task in queue]) == sorted(added_keys)


@pytest.mark.parametrize(
    ("config", "slot_count", "uses_gpu"),
    [
        ({}, 3, True),
        ({"gpu": 0}, 16, False),
        ({"max_gpus": 0}, 16, False),
        ({"gpu": 0, "cpu": 3}, 4, False),
        ({"gpu": 0, "max_cpus": 5}, 5, False),
        ({"gpu": 0.4}, 6, True),
        ({"gpu": 0.5, "max_gpus": 1}, 2, True),
        ({"accelerator": "A100"}, 2, True),
    ],
)
def test_slots_fill_the_nodes_within_the_caps(config, slot_count, uses_gpu):
    capacity = make_capacity(config, NODES)
    assert (capacity.slot_count, capacity.request.gpu > 0) == (slot_count, uses_gpu)


@pytest.mark.parametrize("config", [{"cpu": 9}, {"cpu": 8, "gpu": 1}, {"accelerator": "H100"}])
def test_infeasible_request_is_refused_unless_nodes_may_join(config):
    with pytest.raises(InputError, match=r"a worker needs .* 4 CPU and 2 GPU \(A100\)"):
        make_capacity(config, NODES)
    assert make_capacity(config, NODES, is_elastic=True).slot_count == 0


@pytest.mark.parametrize(
    ("epoch_counts", "cpu_count", "gpu_fraction"),
    [
        ([24] * 45, 16, 1),
        (range(1, 5), 16, 0.5),
        (range(1, 30), 16, 0.25),
        (range(1, 30), 4, 0.5),
        (range(1, 30), 2, 1),
    ],
)
def test_stacks_share_a_gpu_only_if_they_would_queue(epoch_counts, cpu_count, gpu_fraction):
    capacity = make_capacity({}, [{"CPU": cpu_count, "GPU": 2}], tasks=make_tasks(epoch_counts))
    assert capacity.request.gpu == gpu_fraction


@pytest.mark.parametrize(
    ("config", "gpu_count", "slot_count"),
    [({}, 1, 16), ({}, 4, 16), ({"cpu": 4}, 1, 4), ({"max_cpus": 6}, 2, 6), ({"gpu": 1}, 1, 1)],
)
def test_function_calls_share_gpus_by_default(config, gpu_count, slot_count):
    capacity = make_capacity(config, [{"CPU": 16, "GPU": gpu_count}], FunctionLearner("loss"))
    assert capacity.slot_count == slot_count
    assert capacity.request.gpu == pytest.approx(gpu_count / slot_count, abs=1e-4)


def test_first_gpu_node_is_requested_and_then_used():
    capacity = make_capacity({}, [{"CPU": 2}], is_elastic=True)
    assert (capacity.request, capacity.gpu_probe_request) == (ResourceRequest(1), ResourceRequest(1, 1))
    capacity.update_nodes({"head": {"CPU": 2}, "new": {"CPU": 4, "GPU": 1}})
    assert (capacity.request, capacity.gpu_probe_request) == (ResourceRequest(1, 1), None)


def test_slurm_allotment_is_respected(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert allotted_cpus() == 1
