"""The learner that trains networks in stacks. Only `prepare` imports PyTorch."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING

from confshape.execution.failures import FailureKind, TaskFailure, classify_error
from confshape.execution.tasks import DatasetRef, Device, ProgressMessage, TaskBatch
from confshape.store.fit_result import Arrays, FitResult
from confshape.sweep.networks.jobs import Job, training_seconds
from confshape.training.architectures import Architecture
from confshape.training.config import Recipe
from confshape.training.sizing import stack_size

if TYPE_CHECKING:
    from confshape.sweep.networks.worker import Worker

# In multiply-adds of one forward pass. A heuristic, not a measurement: a smaller step keeps a GPU busy for
# less time than Python takes to launch it, so other processes can fill the gaps.
_MAX_SHARED_STEP_COST = 2e9


@dataclass
class NetworkLearner:
    """The `Learner` of networks. Tasks with one recipe train together as a `Stack`.

    Attributes:
        predicted_splits: The names of the splits for which every network returns logits.
        teachers: The architecture and weights of each teacher, by its key.
        checkpoint_seconds: The interval between checkpoints.
    """

    predicted_splits: list[str]
    teachers: dict[str, tuple[Architecture, Arrays]] = field(default_factory=dict)
    checkpoint_seconds: float = math.inf
    supports_stacking = True

    def get_batch_key(self, task: Job) -> Recipe:
        return task.recipe

    def get_sort_key(self, task: Job) -> tuple[int, ...]:
        """Members of one size end their epochs together; those with one seed share minibatches or warps."""
        return task.member.warp_seed, -task.samples, task.member.seed

    def get_max_batch_size(self, task: Job, device: Device) -> int:
        return stack_size(task.recipe, device.type, device.memory_bytes)

    def estimate_duration(self, task: Job, device_type: str) -> float:
        return training_seconds(task.recipe, task.samples, device_type)

    def can_share_gpu(self, tasks: Sequence[Job]) -> bool:
        recipe = tasks[0].recipe
        return len(tasks) * recipe.batch_size * recipe.architecture.multiply_adds < _MAX_SHARED_STEP_COST

    def prepare(self, use_gpu: bool, thread_count: int) -> Device:
        import torch

        import_module("confshape.sweep.networks.worker")
        self._thread_count = thread_count
        self._worker: Worker | None = None
        has_cuda = use_gpu and torch.cuda.is_available()
        self._device = Device("cuda", torch.cuda.mem_get_info()[1]) if has_cuda else Device("cpu")
        return self._device

    def fit_batch(self, batch: TaskBatch[Job], data: DatasetRef) -> Iterator[ProgressMessage | FitResult]:
        from confshape.sweep.networks.worker import Worker

        # The worker caches the warped data and the teachers' logits for later batches.
        self._worker = self._worker or Worker(
            dict(data),
            self.predicted_splits,
            self.teachers,
            self._device.type,
            self._thread_count,
            self.checkpoint_seconds,
        )
        yield from self._worker.fit_batch(batch)

    def describe_failure(self, batch: TaskBatch[Job], error: BaseException) -> TaskFailure:
        first_line = str(error).strip().partition("\n")[0]
        kind = classify_error(error, FailureKind.WORKER_ERROR)
        return TaskFailure(kind, f"A worker failed: {type(error).__name__}: {first_line}")
