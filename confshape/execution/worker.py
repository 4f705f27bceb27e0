"""The worker's side of execution. It does not depend on Ray, so it also runs under a debugger."""

import gc
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from importlib import import_module
from logging.handlers import QueueHandler
from queue import SimpleQueue
from typing import Any

from confshape.execution.failures import TaskFailure
from confshape.execution.tasks import DatasetRef, Device, Learner, ProgressMessage, TaskBatch
from confshape.machine import collector_paused
from confshape.store.fit_result import Arrays, FitResult


@dataclass(frozen=True)
class BatchStatus:
    """The small part of a worker's reply, which the scheduling thread reads."""

    epoch: int
    is_finished: bool = False
    has_output: bool = False
    failure: TaskFailure | None = None
    # What the trainer has logged since the previous reply.
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class BatchOutput:
    """The large part of a worker's reply, which only the I/O pool reads. Checkpoints are by task key."""

    results: list[FitResult] = field(default_factory=list)
    checkpoints: dict[str, Arrays] = field(default_factory=dict)


class Worker:
    """Runs one batch or post-processing job at a time.

    Every method returns a pair: a small reply, and an output that travels as an object reference.

    Args:
        raise_errors: Let a learner's exceptions propagate, instead of returning them as failures.
        owns_process: Whether the process exists only for this worker.
    """

    def __init__(self, raise_errors: bool = False, owns_process: bool = False) -> None:
        self._raise_errors = raise_errors
        self._owns_process = owns_process
        self._log_records: SimpleQueue[logging.LogRecord] = SimpleQueue()
        if owns_process:
            # Nobody reads this process's output.
            handler = QueueHandler(self._log_records)
            handler.setLevel(logging.WARNING)
            logging.getLogger("confshape.training").addHandler(handler)

    def load_learner(
        self, learner: Learner[Any], data: DatasetRef, use_gpu: bool, thread_count: int
    ) -> tuple[Device, None]:
        """Prepare for `start_batch`, and return the device."""
        self._learner = learner
        self._data = data
        # Importing PyTorch creates many long-lived objects, which the collector would traverse repeatedly.
        with collector_paused():
            device = learner.prepare(use_gpu, thread_count)
            if self._owns_process:
                gc.freeze()
        return device, None

    def import_module(self, name: str) -> tuple[None, None]:
        """Import the module `name` ahead of the first job that needs it."""
        import_module(name)
        return None, None

    def start_batch(self, batch: TaskBatch[Any], time_limit: float) -> tuple[BatchStatus, BatchOutput]:
        """Train `batch` up to its first progress message. It stops after `time_limit` seconds."""
        batch.stop_time = time.monotonic() + time_limit
        self._batch = batch
        self._epoch = min(batch.start_epoch, batch.target_epoch)
        self._messages: Iterator[ProgressMessage | FitResult] = self._learner.fit_batch(batch, self._data)
        return self.continue_batch(should_stop=False)

    def continue_batch(self, should_stop: bool) -> tuple[BatchStatus, BatchOutput]:
        """Train up to the next progress message. With `should_stop`, the batch ends after one more epoch."""
        if should_stop:
            self._batch.stop_time = 0
        status, output = self._advance_batch()
        warnings = tuple(self._log_records.get().getMessage() for _ in range(self._log_records.qsize()))
        return replace(status, warnings=warnings), output

    def _advance_batch(self) -> tuple[BatchStatus, BatchOutput]:
        results: list[FitResult] = []
        try:
            for message in self._messages:
                if isinstance(message, ProgressMessage):
                    self._epoch = message.epoch
                    status = BatchStatus(message.epoch, has_output=bool(results or message.checkpoints))
                    return status, BatchOutput(results, message.checkpoints)
                results.append(message)
        except (Exception, SystemExit) as error:
            if self._raise_errors:
                raise
            failure = self._learner.describe_failure(self._batch, error)
            return BatchStatus(self._epoch, is_finished=True, failure=failure), BatchOutput()
        epoch = self._batch.target_epoch if results else self._epoch
        return BatchStatus(epoch, is_finished=True, has_output=bool(results)), BatchOutput(results)

    def run_job(self, function: Callable[..., Any], *inputs: Any) -> tuple[None, Any]:
        """Return `function(*inputs)` as the output."""
        return None, function(*inputs)
