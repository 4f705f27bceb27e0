"""The workers of one sweep: requested on demand, replaced after failures, released when idle."""

import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import partial
from typing import Any

from confshape.errors import SweepError
from confshape.execution.capacity import Capacity
from confshape.execution.executor import Executor, ObjectReference
from confshape.execution.failures import TaskFailure
from confshape.execution.resources import ResourceRequest
from confshape.execution.tasks import DatasetRef, Device, Learner
from confshape.execution.worker import Worker

logger = logging.getLogger(__name__)

# On an elastic cluster, a surplus worker is released after this time, so that its node can be removed.
_IDLE_TIMEOUT_SECONDS = 10
_SURPLUS_REQUEST_TIMEOUT_SECONDS = 1
_NODE_REFRESH_INTERVAL_SECONDS = 1
_STARTUP_WARNING_DELAY_SECONDS = 45
_WAITING_WARNING_INTERVAL_SECONDS = 300
# This many failures in a row, plus two per worker, mean that no batch can run at all.
_MAX_CONSECUTIVE_FAILURES = 10


class WorkerState(IntEnum):
    """In the order in which workers are kept when there are too many."""

    BUSY = 0
    IDLE = 1
    LOADING = 2
    REQUESTED = 3


@dataclass(eq=False)
class PooledWorker:
    """The driver's record of a worker. `device` is None unless it has loaded the learner."""

    request: ResourceRequest
    state: WorkerState = WorkerState.REQUESTED
    node_id: str | None = None
    device: Device | None = None
    last_needed_time: float = field(default_factory=lambda: time.monotonic())


class WorkerPool:
    """Keeps the number of workers in line with demand.

    Args:
        executor: Starts and calls the workers.
        capacity: Is kept up to date with the executor's nodes.
        learner: Is loaded by each training worker.
        data: The splits that training workers read.
        job_module: The module that post-processing workers import when they start.
    """

    def __init__(
        self,
        executor: Executor,
        capacity: Capacity,
        learner: Learner[Any],
        data: DatasetRef,
        job_module: str,
    ) -> None:
        self.executor = executor
        self.capacity = capacity
        self._job_module = job_module
        self._workers: dict[PooledWorker, None] = {}
        self._failure_count = 0
        self._logged_warnings: set[str] = set()
        self._next_refresh_time = 0.0
        self._next_warning_time: float | None = None
        self.refresh_nodes()
        self._learner_and_data = executor.put_object(learner), executor.put_object(data)

    def list_workers(self, request: ResourceRequest, state: WorkerState | None = None) -> list[PooledWorker]:
        """Return the workers with `request`, optionally only those in `state`."""
        return [
            worker for worker in self._workers if state in (None, worker.state) and worker.request == request
        ]

    def count_training_workers(self) -> Counter[str | None]:
        """Return the number of workers that hold the learner, by node id."""
        return Counter(worker.node_id for worker in self._workers if worker.device)

    def refresh_nodes(self) -> None:
        """Update the capacity, and forget the idle workers of dead nodes. Frequent calls are skipped."""
        if time.monotonic() < self._next_refresh_time:
            return
        self._next_refresh_time = time.monotonic() + _NODE_REFRESH_INTERVAL_SECONDS
        nodes = self.executor.list_nodes()
        self.capacity.update_nodes(nodes)
        for worker in list(self._workers):
            if worker.state is WorkerState.IDLE and worker.node_id not in nodes:
                self.discard(worker)

    def resize(self, demand: Mapping[ResourceRequest, int]) -> None:
        """Request or release workers, so that there are `demand[request]` of each kind."""
        now = time.monotonic()
        workers_by_request = defaultdict(list)
        for worker in sorted(self._workers, key=lambda worker: worker.state):
            workers_by_request[worker.request].append(worker)
        for request, workers in workers_by_request.items():
            for index, worker in enumerate(workers):
                if index < demand.get(request, 0) or worker.state is WorkerState.BUSY:
                    worker.last_needed_time = now
                elif now - worker.last_needed_time >= self._get_surplus_timeout(worker, index, demand):
                    self.discard(worker)
        for request, worker_count in demand.items():
            for _ in range(worker_count - len(workers_by_request[request])):
                self._start_worker(request)
        self._warn_if_waiting(any(demand.values()))

    def call(
        self,
        worker: PooledWorker,
        method: Callable[..., tuple[Any, Any]],
        arguments: Sequence[Any],
        on_reply: Callable[[Any, ObjectReference], None],
        on_failure: Callable[[TaskFailure], None],
    ) -> None:
        """Call a `method` of `Worker`. Neither callback runs once `worker` has been discarded."""
        guarded = (partial(self._run_if_alive, worker, callback) for callback in (on_reply, on_failure))
        self.executor.call_worker(worker, method, arguments, *guarded)

    def discard(self, worker: PooledWorker) -> None:
        """Kill `worker`. The next `resize` replaces it if there is demand."""
        if worker in self._workers:
            del self._workers[worker]
            self.executor.stop_worker(worker)

    def log_worker_warning(self, message: str) -> None:
        """Log `message` once, however many workers send it."""
        if message not in self._logged_warnings:
            self._logged_warnings.add(message)
            logger.warning("Warning: %s", message)

    def record_success(self) -> None:
        """Reset the count of consecutive failures."""
        self._failure_count = 0

    def record_failure(self, failure: TaskFailure) -> None:
        """Count a worker's failure.

        Raises:
            SweepError: If so many have failed in a row that no batch can be expected to run.
        """
        self._failure_count += 1
        if self._failure_count > _MAX_CONSECUTIVE_FAILURES + 2 * self.capacity.slot_count:
            raise SweepError(f"{self._failure_count} workers in a row have failed. {failure.reason}")

    def _get_surplus_timeout(
        self, worker: PooledWorker, index: int, demand: Mapping[ResourceRequest, int]
    ) -> float:
        is_training_worker = worker.request == self.capacity.request
        if worker.request not in demand or (is_training_worker and index >= self.capacity.max_worker_count):
            return 0
        if not self.executor.is_elastic:
            return math.inf
        is_requested = worker.state is WorkerState.REQUESTED
        return _SURPLUS_REQUEST_TIMEOUT_SECONDS if is_requested else _IDLE_TIMEOUT_SECONDS

    def _start_worker(self, request: ResourceRequest) -> None:
        worker = PooledWorker(request)
        self._workers[worker] = None
        self.executor.start_worker(
            worker,
            request,
            partial(self._run_if_alive, worker, partial(self._load, worker)),
            partial(self._run_if_alive, worker, partial(self._handle_startup_failure, worker)),
        )

    def _run_if_alive(self, worker: PooledWorker, callback: Callable[..., None], *arguments: Any) -> None:
        if worker in self._workers:
            callback(*arguments)

    def _load(self, worker: PooledWorker, node_id: str) -> None:
        worker.state = WorkerState.LOADING
        worker.node_id = node_id
        # The worker may be on a new node, whose devices change the request.
        self._next_refresh_time = 0
        self.refresh_nodes()
        callbacks = partial(self._finish_loading, worker), partial(self._handle_startup_failure, worker)
        if worker.request == self.capacity.request:
            arguments = *self._learner_and_data, worker.request.gpu > 0, worker.request.cpu
            self.call(worker, Worker.load_learner, arguments, *callbacks)
        elif worker.request == self.capacity.job_request:
            self.call(worker, Worker.import_module, [self._job_module], *callbacks)
        else:
            self.discard(worker)

    def _finish_loading(self, worker: PooledWorker, device: Device | None, _: ObjectReference) -> None:
        worker.state = WorkerState.IDLE
        if device and device.memory_bytes:
            device = replace(device, memory_bytes=int(device.memory_bytes * worker.request.gpu))
        worker.device = device
        if device and worker.request.gpu and device.type == "cpu":
            self.capacity.exclude_gpus(str(worker.node_id))

    def _handle_startup_failure(self, worker: PooledWorker, failure: TaskFailure) -> None:
        logger.debug("A worker failed to start: %s", failure.reason)
        self.discard(worker)
        self.record_failure(failure)

    def _warn_if_waiting(self, has_demand: bool) -> None:
        now = time.monotonic()
        request = self.capacity.request
        workers = self.list_workers(request)
        if not has_demand or not workers or any(worker.node_id for worker in workers):
            self._next_warning_time = None
            return
        if self._next_warning_time is None:
            self._next_warning_time = now + (
                _STARTUP_WARNING_DELAY_SECONDS if self.capacity.slot_count else 0
            )
        if now < self._next_warning_time:
            return
        self._next_warning_time = now + _WAITING_WARNING_INTERVAL_SECONDS
        if self.capacity.slot_count:
            cause = "Other jobs may be holding these resources."
        else:
            cause = "The sweep starts when such a node joins, for example through an autoscaler."
        logger.warning("Waiting for a worker: %s %s", self.capacity.describe_shortage(), cause)
