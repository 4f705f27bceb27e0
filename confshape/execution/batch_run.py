"""One batch on one worker, from loading its checkpoints until its last output is stored."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import Any

from confshape.execution.event_loop import EventLoop
from confshape.execution.executor import ObjectLostError, ObjectReference
from confshape.execution.failures import FailureKind, TaskFailure
from confshape.execution.tasks import TaskBatch
from confshape.execution.worker import BatchOutput, BatchStatus, Worker
from confshape.execution.worker_pool import PooledWorker, WorkerPool, WorkerState
from confshape.store.result_store import ResultStore

_RESULTS_PER_WRITE = 32


class BatchRun:
    """Drives a batch through its worker, and hands the outputs to the I/O pool.

    Args:
        batch: The batch, without its saved states.
        worker: An idle worker that has loaded the learner.
        pool: The pool of `worker`.
        loop: The event loop.
        store: Holds checkpoints and receives outputs.
        deadline: On `time.monotonic`, when the batch must stop with checkpoints.
        on_progress: Is called when `epoch` has been updated.
        on_finished: Is called once, when the worker has ended the batch and all its outputs are stored.

    Attributes:
        failure: Why the batch failed, or None.
        stored_epochs: After the end, each task's stored epoch, by key.
        ready_keys: After the end, the keys of the tasks whose final results are stored.
        peak_concurrency: The largest number of training workers while the batch shared its node, or 1.
    """

    def __init__(
        self,
        batch: TaskBatch[Any],
        worker: PooledWorker,
        pool: WorkerPool,
        loop: EventLoop,
        store: ResultStore,
        deadline: float,
        on_progress: Callable[["BatchRun"], None],
        on_finished: Callable[["BatchRun"], None],
    ) -> None:
        self.batch = batch
        self.worker = worker
        self._pool = pool
        self._loop = loop
        self._store = store
        self._deadline = deadline
        self._on_progress = on_progress
        self._on_finished = on_finished
        self._pending_write_count = 0
        self.epoch = min(batch.start_epoch, batch.target_epoch)
        self.slot_count_at_start = pool.capacity.slot_count
        self.peak_concurrency = 1
        self.start_time = math.inf
        self.last_message_time = math.inf
        self.is_on_worker = True
        self.should_stop = False
        self.failure: TaskFailure | None = None
        self.stored_epochs: dict[str, int] = {}
        self.ready_keys: set[str] = set()
        worker.state = WorkerState.BUSY
        loop.submit_io(self._load_saved_states, self._start)

    def abort(self, failure: TaskFailure | None) -> None:
        """Kill the worker. The batch finishes with `failure` when its earlier outputs are stored."""
        self._pool.discard(self.worker)
        self.failure = failure
        self.is_on_worker = False
        self._finish_when_stored()

    def _load_saved_states(self) -> tuple[TaskBatch[Any], ObjectReference]:
        # Another sweep may have advanced some tasks, and a stack starts from a single epoch. The tasks that
        # are left out have no result at the end, so the scheduler queues them again.
        states = [(task, *self._store.load_resume_state(task.key)) for task in self.batch.tasks]
        start_epoch = min(epoch for _, epoch, _ in states)
        tasks, saved_states = zip(*((task, state) for task, epoch, state in states if epoch == start_epoch))  # noqa: B905
        batch = replace(self.batch, tasks=tasks, start_epoch=start_epoch, saved_states=list(saved_states))
        return batch, self._pool.executor.put_object(batch) if start_epoch else batch

    def _start(self, loaded: tuple[TaskBatch[Any], ObjectReference]) -> None:
        if self.is_on_worker:
            self.batch.start_epoch = loaded[0].start_epoch
            self.start_time = self.last_message_time = time.monotonic()
            self._call(Worker.start_batch, loaded[1], self._deadline - self.start_time)

    def _call(self, method: Callable[..., tuple[BatchStatus, BatchOutput]], *arguments: Any) -> None:
        self._pool.call(self.worker, method, arguments, self._handle_reply, self.abort)

    def _handle_reply(self, status: BatchStatus, output: ObjectReference) -> None:
        for message in status.warnings:
            self._pool.log_worker_warning(message)
        if status.failure and status.failure.kind is not FailureKind.TASK_ERROR:
            self.abort(status.failure)
            return
        self.epoch = status.epoch
        self._on_progress(self)
        self.last_message_time = time.monotonic()
        if status.is_finished:
            self.failure = self.failure or status.failure
            self.is_on_worker = False
            self.worker.state = WorkerState.IDLE
        else:
            self._call(Worker.continue_batch, self.should_stop)
        if status.has_output:
            self._pool.record_success()
            self._pending_write_count += 1
            self._loop.submit_io(
                partial(self._write_output, output), self._finish_write, is_cancellable=False
            )
        else:
            self._finish_when_stored()

    def _write_output(self, reference: ObjectReference) -> TaskFailure | None:
        try:
            output: BatchOutput = self._pool.executor.get_object(reference)
        except ObjectLostError as error:
            return TaskFailure(FailureKind.WORKER_ERROR, str(error))
        writes = [
            partial(self._store.add_results, chunk) for chunk in batched(output.results, _RESULTS_PER_WRITE)
        ]
        writes += [
            partial(self._store.add_checkpoint, key, state) for key, state in output.checkpoints.items()
        ]
        self._loop.run_in_parallel(writes)
        return None

    def _finish_write(self, failure: TaskFailure | None) -> None:
        self._pending_write_count -= 1
        self.failure = self.failure or failure
        self._finish_when_stored()

    def _finish_when_stored(self) -> None:
        if self.is_on_worker or self._pending_write_count:
            return
        for task in self.batch.tasks:
            self.stored_epochs[task.key] = self._store.get_stage(task.key)
            if self._store.is_ready(task.key):
                self.ready_keys.add(task.key)
        self._on_finished(self)
