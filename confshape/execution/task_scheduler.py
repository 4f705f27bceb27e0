"""Resolve the tasks that trials request: from the store, or by training them on workers."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from confshape.execution.batch_run import BatchRun
from confshape.execution.capacity import Capacity
from confshape.execution.event_loop import EventLoop
from confshape.execution.executor import ExecutorFactory
from confshape.execution.failures import FailureKind, TaskFailure
from confshape.execution.post_processing import JobRunner
from confshape.execution.resources import ResourceConfig, ResourceRequest
from confshape.execution.task_queue import TaskQueue
from confshape.execution.tasks import DatasetRef, FitTask, Learner, TaskBatch
from confshape.execution.worker_pool import PooledWorker, WorkerPool, WorkerState
from confshape.store.result_store import TRAINED, ResultStore

logger = logging.getLogger(__name__)

# How often a task may fail on workers without progress before its trials are left for the next run.
MAX_ATTEMPTS = 4
_POLL_INTERVAL_SECONDS = 0.1
# After the deadline, running batches have this long to return their checkpoints.
_DEADLINE_GRACE_SECONDS = 60
_STALL_WARNING_SECONDS = 60
# Workers get no batch while more I/O jobs are pending, which bounds the outputs held in memory.
_MAX_PENDING_IO_JOBS = 512
# An autoscaler is asked for one more worker per this much estimated work.
_MIN_SECONDS_PER_NEW_WORKER = 10
# It is asked for at most this many workers beyond the live nodes, or as many as those hold.
_MIN_GROWTH_STEP = 16


class SchedulerListener:
    """Receives a scheduler's events on the scheduling thread.

    Each `TaskScheduler.request` ends in exactly one of `on_trial_ready`, `on_trial_failed` and
    `on_trial_lost`, unless the deadline passes first.
    """

    def on_trials_started(self, trial_numbers: Sequence[int]) -> None:
        """A batch with tasks of these trials has been given to a worker."""

    def on_trial_ready(self, trial_number: int) -> None:
        """All requested results of the trial are stored."""

    def on_trial_failed(self, trial_number: int, reason: str) -> None:
        """One of the trial's tasks has failed in a way that a retry would repeat."""

    def on_trial_lost(self, trial_number: int, reason: str) -> None:
        """One of the trial's tasks has used up its attempts. A later run may succeed."""

    def on_task_queued(self, task: FitTask, start_epoch: int, target_epoch: int) -> None:
        """`task` needs training."""

    def on_tasks_advanced(self, tasks: Sequence[FitTask], epoch: int) -> None:
        """`tasks` have reached `epoch`."""

    def on_task_finished(self, task: FitTask) -> None:
        """`task` is trained, or no longer needed."""


@dataclass(frozen=True)
class SchedulerConfig:
    """The limits under which tasks run.

    Attributes:
        resources: What workers reserve.
        deadline: On `time.monotonic`. From then on no batch starts, and running batches save checkpoints.
        trial_timeout: The seconds for which one trial's batch may run.
        job_module: The module that holds the post-processing functions.
    """

    resources: ResourceConfig
    deadline: float = math.inf
    trial_timeout: float = math.inf
    job_module: str = JobRunner.__module__


@dataclass(frozen=True)
class DemandForecast:
    """Work that has not been submitted yet.

    Attributes:
        trial_count: The trials that the search can propose as soon as there are workers for them.
        job_count: The expensive post-processing jobs that the running trials will submit.
        is_on_demand: Whether tasks arrive as workers become free. They are then batched for the free
            workers only.
    """

    trial_count: int = 0
    job_count: int = 0
    is_on_demand: bool = False


class TaskScheduler:
    """Tracks which trials wait for which tasks, and keeps workers busy with those tasks.

    Call `step` until `has_work` is false, and then `close`.

    Args:
        learner: Fits the tasks.
        data: The splits that `learner` reads.
        store: Holds results and checkpoints.
        connect_executor: Is called when the first task or job needs a worker.
        config: Resources and time limits.
        listener: Receives the events.

    Attributes:
        loop: The event loop, with the I/O pool.
        jobs: Takes post-processing jobs.
    """

    def __init__(
        self,
        learner: Learner[Any],
        data: DatasetRef,
        store: ResultStore,
        connect_executor: ExecutorFactory,
        config: SchedulerConfig,
        listener: SchedulerListener,
    ) -> None:
        self._learner = learner
        self._data = data
        self._store = store
        self._connect_executor = connect_executor
        self._config = config
        self._listener = listener
        self.loop = EventLoop()
        self.jobs = JobRunner(self.loop)
        self._queue = TaskQueue(learner)
        self._exit_stack = ExitStack()
        self._pool: WorkerPool | None = None
        self._runs: dict[BatchRun, None] = {}
        # For each queued or running task, the target epoch of each trial that waits for it.
        self._waiting_trials: dict[str, dict[int, int]] = {}
        self._missing_keys: dict[int, set[str]] = {}
        self._next_maintenance_time = 0.0
        self._stall_threshold: float = _STALL_WARNING_SECONDS

    @property
    def is_past_deadline(self) -> bool:
        return time.monotonic() >= self._config.deadline

    @property
    def has_work(self) -> bool:
        has_startable_tasks = bool(self._queue) and not self.is_past_deadline
        return has_startable_tasks or bool(self._runs) or self.jobs.has_jobs or not self.loop.is_idle

    @property
    def queued_task_count(self) -> int:
        return len(self._queue)

    @property
    def slot_count(self) -> int:
        """How many batches can run at once on the live nodes; 0 before the executor is connected."""
        return self._pool.capacity.slot_count if self._pool else 0

    @property
    def has_separate_job_workers(self) -> bool:
        """Whether post-processing runs on CPU workers, apart from the GPU workers that train."""
        return self._pool is not None and self._pool.capacity.request.gpu > 0

    def request(self, trial_number: int, tasks: Iterable[FitTask], target_epoch: int | None = None) -> None:
        """Have `tasks` trained to `target_epoch` or, by default, to the end and with predictions."""
        missing_keys = set()
        for task in tasks:
            epoch = min(target_epoch or task.epochs, task.epochs)
            stored_epoch = self._store.get_stage(task.key)
            if _is_satisfied(
                task, epoch, stored_epoch, stored_epoch == TRAINED and self._store.is_ready(task.key)
            ):
                continue
            if task.key not in self._waiting_trials:
                self._waiting_trials[task.key] = {}
                self._queue.add(task, epoch, stored_epoch)
                self._listener.on_task_queued(task, stored_epoch, epoch)
            self._waiting_trials[task.key][trial_number] = epoch
            missing_keys.add(task.key)
        if missing_keys:
            self._missing_keys[trial_number] = missing_keys
        else:
            self._listener.on_trial_ready(trial_number)

    def step(self, forecast: DemandForecast = DemandForecast()) -> None:
        """Give work to idle workers, adjust the pool to the demand, and process the next events.

        Raises:
            InputError: If no node can ever meet the resource request.
            SweepError: If Ray cannot start, or all workers keep failing.
        """
        self.jobs.start_cheap_jobs(has_workers=self._pool is not None and bool(self._queue))
        if self.is_past_deadline:
            self.jobs.run_queued_jobs_inline()
        elif self._pool is None and (self._queue or self.jobs.queued_count):
            self._connect()
            # The caller may have more trials, now that the number of slots is known.
            return
        if self._pool is None:
            self.loop.run_callbacks(_POLL_INTERVAL_SECONDS)
            return
        if time.monotonic() >= self._next_maintenance_time:
            self._next_maintenance_time = time.monotonic() + _POLL_INTERVAL_SECONDS
            self._pool.refresh_nodes()
            self._supervise_runs(self._pool)
            self._pool.resize(self._get_demand(self._pool, forecast))
        self._dispatch(self._pool, forecast)
        self._pool.executor.wait_for_events(_POLL_INTERVAL_SECONDS)

    def close(self) -> None:
        """Store the outputs that workers have already returned, and disconnect the executor."""
        with self._exit_stack:
            self.loop.close()

    def _connect(self) -> None:
        executor = self._exit_stack.enter_context(self._connect_executor(self.loop))
        capacity = Capacity(self._config.resources, self._learner, self._queue, executor.is_elastic)
        self._pool = WorkerPool(executor, capacity, self._learner, self._data, self._config.job_module)

    def _list_active_runs(self) -> list[BatchRun]:
        return [run for run in self._runs if run.is_on_worker]

    def _dispatch(self, pool: WorkerPool, forecast: DemandForecast) -> None:
        capacity = pool.capacity
        if self.jobs.queued_count:
            idle_workers = pool.list_workers(capacity.job_request, WorkerState.IDLE)
            # A GPU worker post-processes only if it has no batch to train and no CPU worker is running.
            has_job_workers = any(worker.node_id for worker in pool.list_workers(capacity.job_request))
            if not self._queue and not has_job_workers:
                idle_workers = pool.list_workers(capacity.request, WorkerState.IDLE)
            for worker in idle_workers[: self.jobs.queued_count]:
                self.jobs.dispatch(pool, worker)
        if not self._queue or self.is_past_deadline or self.loop.pending_io_count > _MAX_PENDING_IO_JOBS:
            return
        for worker in pool.list_workers(capacity.request, WorkerState.IDLE):
            if worker.device is None:
                # It was started for post-processing, before the request changed to CPUs.
                pool.discard(worker)
            elif len(self._list_active_runs()) < capacity.max_worker_count:
                self._start_next_batch(pool, worker, forecast)

    def _start_next_batch(self, pool: WorkerPool, worker: PooledWorker, forecast: DemandForecast) -> None:
        active_runs = self._list_active_runs()
        worker_count = max(1, self.slot_count - (len(active_runs) if forecast.is_on_demand else 0))
        while self._queue and worker.device:
            batch = self._queue.pop(worker.device, self.slot_count, worker_count)
            batch.tasks = tuple(task for task in batch.tasks if not self._drop_if_unneeded(task))
            if not batch.tasks:
                continue
            callbacks = self._report_progress, partial(self._finish_run, pool)
            run = BatchRun(batch, worker, pool, self.loop, self._store, self._config.deadline, *callbacks)
            self._runs[run] = None
            # Idle workers count too, because they keep the memory that their libraries have cached.
            worker_counts = pool.count_training_workers()
            concurrency = worker_counts.total()
            for active_run in (*active_runs, run):
                if worker_counts[active_run.worker.node_id] > 1:
                    active_run.peak_concurrency = max(active_run.peak_concurrency, concurrency)
            self._listener.on_trials_started(self._list_trials(batch.tasks))
            return

    def _drop_if_unneeded(self, task: FitTask) -> bool:
        if self._waiting_trials[task.key]:
            return False
        del self._waiting_trials[task.key]
        self._listener.on_task_finished(task)
        return True

    def _list_trials(self, tasks: Iterable[FitTask]) -> list[int]:
        return sorted({number for task in tasks for number in self._waiting_trials[task.key]})

    def _get_demand(self, pool: WorkerPool, forecast: DemandForecast) -> dict[ResourceRequest, int]:
        capacity = pool.capacity
        if self.is_past_deadline:
            return {}
        shares_workers = capacity.job_request == capacity.request
        batch_count = len(self._runs) + len(self._queue) + forecast.trial_count
        runnable_count = batch_count + (self.jobs.remote_count if shares_workers else 0)
        worker_count = min(runnable_count, capacity.slot_count)
        if pool.executor.is_elastic and runnable_count >= max(1, capacity.slot_count):
            growth_limit = capacity.slot_count + max(_MIN_GROWTH_STEP, capacity.slot_count)
            growth_limit = int(min(growth_limit, capacity.max_worker_count))
            worker_count = max(1, worker_count, self._estimate_parallelism(pool, forecast, growth_limit))
        demand = {capacity.request: worker_count}
        if batch_count and (probe_request := capacity.gpu_probe_request):
            demand[probe_request] = 1
        if not shares_workers:
            demand |= self._get_job_demand(pool, forecast, min(worker_count, capacity.slot_count))
        return demand

    def _get_job_demand(
        self, pool: WorkerPool, forecast: DemandForecast, gpu_worker_count: int
    ) -> dict[ResourceRequest, int]:
        """Return the demand for CPU workers beside the GPU workers. Those left out are released at once."""
        capacity = pool.capacity
        placed_count = sum(worker.node_id is not None for worker in pool.list_workers(capacity.request))
        job_slot_count = capacity.count_job_slots(max(gpu_worker_count, placed_count))
        if not pool.executor.is_elastic:
            # Starting them during training hides their start-up, and blocks no other job.
            job_count = min(
                self.jobs.remote_count + forecast.job_count, capacity.count_job_slots(self.slot_count)
            )
            return {capacity.job_request: job_count or min(self.jobs.remote_count, job_slot_count)}
        if placed_count < gpu_worker_count:
            # They could hold the cores of a node whose GPU is free.
            return {}
        min_count = 0 if placed_count else 1
        return {capacity.job_request: min(self.jobs.remote_count, max(min_count, job_slot_count))}

    def _estimate_parallelism(self, pool: WorkerPool, forecast: DemandForecast, limit: int) -> int:
        """Return how many workers the unfinished tasks can keep busy, up to `limit`."""
        task_count = len(self._queue) + sum(len(run.batch.tasks) for run in self._runs)
        if self._learner.supports_stacking:
            estimate_duration = partial(
                self._learner.estimate_duration, device_type="cuda" if pool.capacity.request.gpu else "cpu"
            )
            seconds = sum(
                estimate_duration(task) * (run.batch.target_epoch - run.epoch) / task.epochs
                for run in self._runs
                for task in run.batch.tasks
            )
            for task in self._queue:
                seconds += estimate_duration(task)
                if seconds > limit * _MIN_SECONDS_PER_NEW_WORKER:
                    break
            task_count = min(task_count, math.ceil(seconds / _MIN_SECONDS_PER_NEW_WORKER))
        return min(limit, task_count + forecast.trial_count)

    def _supervise_runs(self, pool: WorkerPool) -> None:
        """Enforce the time limits, name stalled trials, and split batches for nodes that have joined."""
        now = time.monotonic()
        active_runs = self._list_active_runs()
        has_free_slots = len(active_runs) + len(self._queue) < self.slot_count
        stalled_runs = []
        for run in active_runs:
            if now - run.start_time > self._config.trial_timeout:
                reason = f"The trial exceeded trial_timeout ({self._config.trial_timeout:g} s)."
                run.abort(TaskFailure(FailureKind.TIMEOUT, reason))
            elif now > self._config.deadline + _DEADLINE_GRACE_SECONDS:
                run.abort(None)
            elif now - run.last_message_time > self._stall_threshold:
                stalled_runs.append(run)
            is_splittable = len(run.batch.tasks) > 1
            has_grown = has_free_slots and self.slot_count > run.slot_count_at_start
            has_lost_gpu_request = pool.capacity.request.gpu and not run.worker.request.gpu
            if (is_splittable and has_grown) or (has_lost_gpu_request and self._learner.supports_stacking):
                run.should_stop = True
        if stalled_runs and self._config.trial_timeout == math.inf:
            trial_numbers = self._list_trials(task for run in stalled_runs for task in run.batch.tasks)
            logger.warning(
                "No progress message for %.0f s from trial %s. To fail trials that hang, set trial_timeout.",
                self._stall_threshold,
                ", ".join(map(str, trial_numbers[:10])) + (", ..." if len(trial_numbers) > 10 else ""),
            )
            self._stall_threshold *= 4

    def _report_progress(self, run: BatchRun) -> None:
        # A silence that ended was no stall, so later warnings wait for a much longer one.
        self._stall_threshold = max(self._stall_threshold, 3 * (time.monotonic() - run.last_message_time))
        self._listener.on_tasks_advanced(run.batch.tasks, run.epoch)

    def _finish_run(self, pool: WorkerPool, run: BatchRun) -> None:
        del self._runs[run]
        unfinished_tasks = tuple(task for task in run.batch.tasks if not self._resolve_task(task, run))
        if run.failure:
            # A failed worker is replaced without delay.
            self._next_maintenance_time = 0
        if run.failure and unfinished_tasks:
            self._handle_failure(pool, run, run.failure, unfinished_tasks)
            return
        # The batch was stopped, or a trial needs a later epoch, or another sweep's weights must predict.
        for task in unfinished_tasks:
            self._requeue(task, run)

    def _requeue(self, task: FitTask, run: BatchRun) -> None:
        self._queue.add(task, min(self._waiting_trials[task.key].values()), run.stored_epochs[task.key])

    def _resolve_task(self, task: FitTask, run: BatchRun) -> bool:
        """Notify the trials that the stored state of `task` satisfies. Return whether none is left."""
        stored_epoch = run.stored_epochs[task.key]
        waiting_trials = self._waiting_trials[task.key]
        ready_trials = []
        for trial_number, target_epoch in list(waiting_trials.items()):
            if _is_satisfied(task, target_epoch, stored_epoch, task.key in run.ready_keys):
                del waiting_trials[trial_number]
                self._missing_keys[trial_number].remove(task.key)
                if not self._missing_keys[trial_number]:
                    del self._missing_keys[trial_number]
                    ready_trials.append(trial_number)
        is_resolved = not waiting_trials
        if is_resolved:
            del self._waiting_trials[task.key]
        if stored_epoch == TRAINED:
            self._listener.on_task_finished(task)
        for trial_number in ready_trials:
            self._listener.on_trial_ready(trial_number)
        return is_resolved

    def _handle_failure(
        self, pool: WorkerPool, run: BatchRun, failure: TaskFailure, tasks: tuple[FitTask, ...]
    ) -> None:
        """Retry `tasks`, in smaller batches or with less concurrency if that helps, or end their trials."""
        stored_epoch = run.stored_epochs[tasks[0].key]
        batch = TaskBatch(tasks, run.batch.target_epoch, stored_epoch)
        if failure.is_out_of_memory and len(tasks) > 1:
            self._queue.limit_batch_size(tasks[0], (len(tasks) + 1) // 2)
            for task in tasks:
                self._requeue(task, run)
        elif failure.is_out_of_memory:
            if pool.capacity.reduce_concurrency(failure.kind, run.worker.request, run.peak_concurrency):
                logger.warning("%s It is retried with less concurrency.", failure.reason)
                self._queue.add_retry(batch)
            else:
                self._end_trials(tasks, failure, self._listener.on_trial_failed)
        elif failure.kind is FailureKind.WORKER_ERROR:
            logger.warning("A worker was lost, or failed. Its tasks resume from their last checkpoints.")
            pool.record_failure(failure)
            has_progressed = stored_epoch != run.batch.start_epoch
            batch.failure_count = 1 if has_progressed else run.batch.failure_count + 1
            # Most failures are a lost node, so the first retry keeps the batch.
            if batch.failure_count > 1 and len(tasks) > 1:
                self._bisect(batch)
            elif batch.failure_count < MAX_ATTEMPTS:
                self._queue.add_retry(batch)
            else:
                self._end_trials(tasks, failure, self._listener.on_trial_lost)
        elif self._share_all_trials(tasks):
            if failure.kind is FailureKind.CUDA_ERROR:
                # If every batch has one, the cause is the installation and not the trials.
                pool.record_failure(failure)
            self._end_trials(tasks, failure, self._listener.on_trial_failed)
        else:
            self._bisect(batch)

    def _share_all_trials(self, tasks: Sequence[FitTask]) -> bool:
        """Return whether every trial that waits for one of `tasks` waits for all of them."""
        return len({frozenset(self._waiting_trials[task.key]) for task in tasks}) == 1

    def _bisect(self, batch: TaskBatch[Any]) -> None:
        """Retry both halves of `batch`, which isolates the task that makes it fail."""
        tasks = sorted(batch.tasks, key=lambda task: sorted(self._waiting_trials[task.key]))
        middle = len(tasks) // 2
        for half in (tasks[:middle], tasks[middle:]):
            self._queue.add_retry(replace(batch, tasks=tuple(half)))

    def _end_trials(
        self, tasks: Sequence[FitTask], failure: TaskFailure, notify: Callable[[int, str], None]
    ) -> None:
        for trial_number in self._list_trials(tasks):
            for key in self._missing_keys.pop(trial_number):
                del self._waiting_trials[key][trial_number]
            notify(trial_number, failure.reason)
        for task in tasks:
            self._drop_if_unneeded(task)


def _is_satisfied(task: FitTask, target_epoch: int, stored_epoch: int, is_ready: bool) -> bool:
    return stored_epoch >= target_epoch if target_epoch < task.epochs else is_ready
