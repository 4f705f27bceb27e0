"""How many workers the cluster holds for a sweep, as nodes join, leave or run out of memory."""

import logging
import math
import time
from collections.abc import Iterable, Mapping
from typing import Any

from confshape.errors import InputError
from confshape.execution.failures import FailureKind
from confshape.execution.resources import (
    NodeResources,
    ResourceConfig,
    ResourceRequest,
    choose_request,
    count_slots,
    count_workers_per_gpu,
    describe_shortage,
    get_worker_cap,
    share_gpu,
)
from confshape.execution.tasks import FitTask, Learner

logger = logging.getLogger(__name__)

# Long enough for an autoscaler to launch a node. Ray keeps warning about a request that none can meet.
_GPU_PROBE_SECONDS = 30


class Capacity:
    """The request of a training worker, and the number of slots for it.

    Args:
        config: The sweep's resources.
        learner: Decides whether workers share a GPU.
        waiting_tasks: A live view of the task queue.
        is_elastic: Whether nodes may join.

    Attributes:
        request: What each training worker reserves.
        slot_count: How many training workers may run on the live nodes.
    """

    def __init__(
        self,
        config: ResourceConfig,
        learner: Learner[Any],
        waiting_tasks: Iterable[FitTask],
        is_elastic: bool,
    ) -> None:
        self._config = config
        self._learner = learner
        self._waiting_tasks = waiting_tasks
        self._is_elastic = is_elastic
        self._nodes: Mapping[str, NodeResources] = {}
        self._probe_end_time = time.monotonic() + _GPU_PROBE_SECONDS
        self._nodes_without_cuda: set[str] = set()
        self._preferred_request = ResourceRequest(config.cpu)
        # Both limits are lowered after a single task has run out of memory.
        self._max_workers_per_gpu = math.inf
        self._max_worker_count = math.inf
        self.request = self._preferred_request
        self.slot_count = 0

    @property
    def max_worker_count(self) -> float:
        """The limit on training workers, however large the cluster grows."""
        return min(self._max_worker_count, get_worker_cap(self.request, self._config))

    @property
    def job_request(self) -> ResourceRequest:
        """The request of a post-processing worker. Without GPUs, the training workers do that job."""
        return ResourceRequest(1) if self.request.gpu else self.request

    @property
    def gpu_probe_request(self) -> ResourceRequest | None:
        """Under `gpu: auto`, a request that makes an autoscaler add the first GPU node if it has one."""
        is_automatic = self._config.gpu is None and self._config.allows_gpus
        has_no_gpu = not self.request.gpu and not self._nodes_without_cuda
        is_useful = self._is_elastic and self._learner.supports_stacking and is_automatic and has_no_gpu
        is_recent = time.monotonic() < self._probe_end_time
        return share_gpu(self._config, 1) if is_useful and is_recent else None

    def count_job_slots(self, training_worker_count: int) -> int:
        """Return how many post-processing workers fit beside `training_worker_count` GPU workers."""
        core_count = count_slots(self.job_request, self._nodes.values(), self._config)
        return max(0, core_count - training_worker_count * self.request.cpu)

    def describe_shortage(self) -> str:
        """Return a sentence that names the request and the nodes' resources."""
        return describe_shortage(self.request, self._nodes.values(), self._config)

    def update_nodes(self, nodes: Mapping[str, NodeResources]) -> None:
        """Choose the request for `nodes`, the live nodes by id.

        Raises:
            InputError: If no node fits the request, and no such node can join.
        """
        if nodes != self._nodes:
            self._nodes = nodes
            self._choose_request()

    def exclude_gpus(self, node_id: str) -> None:
        """Record that the GPUs of a node lack CUDA: they are Apple's or Intel's, or the driver is broken."""
        if not self._nodes_without_cuda:
            logger.warning(
                "Warning: a worker was given a GPU that PyTorch cannot use through CUDA, so it trains on its "
                "CPU. `confshape doctor` says why."
            )
        if node_id not in self._nodes_without_cuda:
            self._nodes_without_cuda.add(node_id)
            self._choose_request()

    def reduce_concurrency(self, kind: FailureKind, request: ResourceRequest, worker_count: int) -> bool:
        """Halve the concurrency under which a single task ran out of memory.

        Args:
            kind: Whether GPU or host memory ran out.
            request: The request of the task's worker.
            worker_count: The largest number of workers that existed while the task ran.

        Returns:
            False if the task had the memory to itself. Concurrency was then not the cause, so the limits
            are lifted again.
        """
        is_gpu_limit = kind is FailureKind.GPU_OUT_OF_MEMORY and request.gpu > 0
        concurrency = min(worker_count, count_workers_per_gpu(request.gpu)) if is_gpu_limit else worker_count
        if concurrency <= 1:
            self._max_workers_per_gpu = math.inf
            self._max_worker_count = math.inf
        elif is_gpu_limit:
            self._max_workers_per_gpu = min(self._max_workers_per_gpu, concurrency // 2)
        else:
            self._max_worker_count = min(self._max_worker_count, concurrency // 2)
        self._apply_limits()
        return concurrency > 1

    def _choose_request(self) -> None:
        nodes = [
            {**node, "GPU": 0} if node_id in self._nodes_without_cuda else node
            for node_id, node in self._nodes.items()
        ]
        request = choose_request(self._config, nodes, self._learner, self._waiting_tasks)
        # A different GPU fraction would replace all workers, so the first one stands.
        if not (request.gpu and self._preferred_request.gpu):
            self._preferred_request = request
        self._apply_limits()
        if not self.max_worker_count or not (self.slot_count or self._is_elastic):
            raise InputError(f"resources: {self.describe_shortage()}")

    def _apply_limits(self) -> None:
        previous = self.request, self.slot_count
        self.request = self._preferred_request
        if self.request.gpu and count_workers_per_gpu(self.request.gpu) > self._max_workers_per_gpu:
            self.request = share_gpu(self._config, int(self._max_workers_per_gpu))
        slot_count = count_slots(self.request, self._nodes.values(), self._config)
        self.slot_count = int(min(slot_count, self._max_worker_count))
        if self.slot_count and (self.request, self.slot_count) != previous:
            device_name = "GPU" if self.request.gpu else "CPU"
            plural = "" if self.slot_count == 1 else "s"
            logger.info("Training on %d %s worker%s.", self.slot_count, device_name, plural)
