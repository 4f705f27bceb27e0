"""The interface between scheduling and training: tasks, batches, progress messages and learners."""

import math
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from confshape.data.dataset import Dataset
from confshape.execution.failures import TaskFailure
from confshape.store.fit_result import Arrays, FitResult

# A sweep's splits by name. The arrays are read-only, and each node receives them once.
type DatasetRef = Mapping[str, Dataset]

# The minimum interval between a learner's progress messages.
PROGRESS_INTERVAL_SECONDS = 0.5


class FitTask(Protocol):
    """One model to fit. Each learner's task type adds its training parameters, seed and dependencies."""

    @property
    def key(self) -> str:
        """The store key: a hash of everything that determines the result."""

    @property
    def epochs(self) -> int:
        """The epoch budget."""


@dataclass(frozen=True)
class Device:
    """The device on which a worker trains.

    Attributes:
        type: "cpu" or "cuda".
        memory_bytes: The memory available to the worker, or None if it is unknown.
    """

    type: str
    memory_bytes: int | None = None


@dataclass(eq=False)
class TaskBatch[Task: FitTask]:
    """Tasks with equal batch keys that one worker trains together.

    Attributes:
        tasks: The tasks.
        target_epoch: The epoch to reach. Below the tasks' `epochs`, the batch ends in checkpoints.
        start_epoch: The epoch to resume from, or `TRAINED` if the tasks only need predictions.
        failure_count: How often the tasks have failed since they last made progress.
        saved_states: Each task's checkpoint or, if it is trained, its weights.
        stop_time: On the worker's `time.monotonic`, when to save checkpoints and return.
    """

    tasks: tuple[Task, ...]
    target_epoch: int
    start_epoch: int = 0
    failure_count: int = 0
    saved_states: list[Arrays] = field(default_factory=list)
    stop_time: float = math.inf

    @property
    def should_stop(self) -> bool:
        """Whether the learner must end the batch with checkpoints after the current epoch."""
        return time.monotonic() > self.stop_time


@dataclass(frozen=True)
class ProgressMessage:
    """The epoch that a batch has reached, optionally with checkpoints by task key."""

    epoch: int
    checkpoints: dict[str, Arrays] = field(default_factory=dict)


class Learner[Task: FitTask](Protocol):
    """Fits one kind of model.

    The driver calls the methods that plan batches, which must not import a training library. Each worker
    receives a copy, and calls `prepare` once before `fit_batch`.
    """

    @property
    def supports_stacking(self) -> bool:
        """Whether tasks train faster in one batch. If not, each batch is one task of unknown cost."""

    def get_batch_key(self, task: Task) -> Hashable:
        """Return a key that is equal for tasks that may train together."""

    def get_sort_key(self, task: Task) -> tuple[int, ...]:
        """Return a key that is close for tasks that gain from training together."""

    def get_max_batch_size(self, task: Task, device: Device) -> int:
        """Return how many tasks like `task` fit into one batch on `device`."""

    def estimate_duration(self, task: Task, device_type: str) -> float:
        """Return the approximate seconds that all epochs of `task` take in a full batch."""

    def can_share_gpu(self, tasks: Sequence[Task]) -> bool:
        """Return whether a batch of `tasks` leaves most of a GPU idle."""

    def prepare(self, use_gpu: bool, thread_count: int) -> Device:
        """Initialize the worker process, and return its device: the CPU if CUDA is unavailable."""

    def fit_batch(self, batch: TaskBatch[Task], data: DatasetRef) -> Iterator[ProgressMessage | FitResult]:
        """Train `batch`, and end with a result or a checkpoint for each task."""

    def describe_failure(self, batch: TaskBatch[Task], error: BaseException) -> TaskFailure:
        """Classify an exception that `fit_batch` raised."""
