"""Tasks that wait for a worker. They are batched on dequeue, for the device that takes them."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from typing import Any

from confshape.execution.batching import split_into_batches
from confshape.execution.tasks import Device, FitTask, Learner, TaskBatch


class TaskQueue:
    """A FIFO queue that takes tasks and returns batches."""

    def __init__(self, learner: Learner[Any]) -> None:
        self._learner = learner
        # By target epoch and start epoch.
        self._unbatched: dict[tuple[int, int], list[FitTask]] = defaultdict(list)
        self._batches: deque[TaskBatch[Any]] = deque()
        # Retried batches keep their tasks, and go first.
        self._retries: deque[TaskBatch[Any]] = deque()
        self._batched_for: tuple[Device, int] | None = None
        self._size_limits: dict[Hashable, int] = {}
        self._task_count = 0

    def __len__(self) -> int:
        return self._task_count

    def __iter__(self) -> Iterator[FitTask]:
        for batch in (*self._retries, *self._batches):
            yield from batch.tasks
        for tasks in self._unbatched.values():
            yield from tasks

    def add(self, task: FitTask, target_epoch: int, start_epoch: int) -> None:
        """Queue `task`, to be trained from `start_epoch` to `target_epoch`."""
        self._unbatched[target_epoch, start_epoch].append(task)
        self._task_count += 1

    def add_retry(self, batch: TaskBatch[Any]) -> None:
        """Queue `batch` ahead of the tasks that have not run yet."""
        self._retries.append(batch)
        self._task_count += len(batch.tasks)

    def limit_batch_size(self, task: FitTask, max_size: int) -> None:
        """Limit all later batches with the batch key of `task` to `max_size` tasks."""
        batch_key = self._learner.get_batch_key(task)
        self._size_limits[batch_key] = min(max_size, self._size_limits.get(batch_key, max_size))
        self._unbatch()

    def pop(self, device: Device, slot_count: int, worker_count: int) -> TaskBatch[Any]:
        """Remove and return the next batch.

        Args:
            device: The device of the worker that takes the batch.
            slot_count: How many workers the cluster holds. If it or `device` has changed since the last
                call, the waiting tasks are batched again.
            worker_count: How many workers share the tasks that are batched now.

        Raises:
            IndexError: If the queue is empty.
        """
        if (device, slot_count) != self._batched_for:
            self._batched_for = device, slot_count
            self._unbatch()
        if not self._retries and not self._batches:
            for (target_epoch, start_epoch), tasks in self._unbatched.items():
                groups = split_into_batches(tasks, self._learner, device, worker_count, self._size_limits)
                self._batches += (TaskBatch(group, target_epoch, start_epoch) for group in groups)
            self._unbatched.clear()
        batch = (self._retries or self._batches).popleft()
        self._task_count -= len(batch.tasks)
        return batch

    def _unbatch(self) -> None:
        later_tasks = self._unbatched
        self._unbatched = defaultdict(list)
        while self._batches:
            batch = self._batches.popleft()
            self._unbatched[batch.target_epoch, batch.start_epoch] += batch.tasks
        for epochs, tasks in later_tasks.items():
            self._unbatched[epochs] += tasks
