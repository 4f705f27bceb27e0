"""Split tasks into batches of similar duration, so that all workers finish at about the same time."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping

from confshape.execution.tasks import Device, FitTask, Learner

# With more batches per worker than this, an uneven last round costs little.
_MAX_BALANCED_ROUNDS = 16
# Tasks are reordered only within this many rounds of batches, so that early trials finish early.
_SORT_WINDOW_ROUNDS = 4


def group_tasks[Task: FitTask](tasks: Iterable[Task], learner: Learner[Task]) -> dict[Hashable, list[Task]]:
    """Return `tasks` by batch key, in their order."""
    groups: dict[Hashable, list[Task]] = defaultdict(list)
    for task in tasks:
        groups[learner.get_batch_key(task)].append(task)
    return groups


def split_into_batches[Task: FitTask](
    tasks: Iterable[Task],
    learner: Learner[Task],
    device: Device,
    worker_count: int,
    size_limits: Mapping[Hashable, int],
) -> list[tuple[Task, ...]]:
    """Put every task into exactly one batch.

    Args:
        tasks: Tasks with the same start and target epoch.
        learner: Provides batch keys, size limits and durations.
        device: The device that the batches must fit.
        worker_count: The number of workers that share the batches.
        size_limits: Additional limits on the batch size, by batch key.

    Returns:
        The tasks of each batch, longest batches first.
    """
    if not learner.supports_stacking:
        return [(task,) for task in tasks]
    groups = list(group_tasks(tasks, learner).items())
    durations = [sum(learner.estimate_duration(task, device.type) for task in group) for _, group in groups]
    duration_per_worker = sum(durations) / worker_count
    batch_counts = []
    for (batch_key, group), duration in zip(groups, durations, strict=True):
        max_size = min(learner.get_max_batch_size(group[0], device), size_limits.get(batch_key, len(group)))
        batch_count = max(math.ceil(len(group) / max_size), round(duration / duration_per_worker))
        batch_counts.append(min(len(group), batch_count))

    def get_batch_duration(index: int) -> float:
        return durations[index] / batch_counts[index]

    while sum(batch_counts) % worker_count and sum(batch_counts) < _MAX_BALANCED_ROUNDS * worker_count:
        divisible = [index for index, (_, group) in enumerate(groups) if batch_counts[index] < len(group)]
        if not divisible:
            break
        batch_counts[max(divisible, key=get_batch_duration)] += 1
    return [
        batch
        for index in sorted(range(len(groups)), key=get_batch_duration, reverse=True)
        for batch in _split_evenly(groups[index][1], learner, batch_counts[index], worker_count)
    ]


def _split_evenly[Task: FitTask](
    tasks: list[Task], learner: Learner[Task], batch_count: int, worker_count: int
) -> list[tuple[Task, ...]]:
    bounds = [len(tasks) * index // batch_count for index in range(batch_count + 1)]
    window = _SORT_WINDOW_ROUNDS * worker_count
    sorted_tasks: list[Task] = []
    for first in range(0, batch_count, window):
        last = min(first + window, batch_count)
        sorted_tasks += sorted(tasks[bounds[first] : bounds[last]], key=learner.get_sort_key)
    return [tuple(sorted_tasks[bounds[index] : bounds[index + 1]]) for index in range(batch_count)]
