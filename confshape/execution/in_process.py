"""An executor whose workers take turns on the calling thread: for `replay`, `pick` and tests."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

from confshape.execution.event_loop import EventLoop
from confshape.execution.failures import TaskFailure
from confshape.execution.resources import NodeResources, ResourceRequest
from confshape.execution.worker import Worker

_NODE_ID = "in-process"


@dataclass(frozen=True)
class WorkerCall:
    """A queued call of a method of `Worker`."""

    worker_id: Hashable
    method: Callable[..., tuple[Any, Any]]
    arguments: Sequence[Any]
    on_reply: Callable[[Any, Any], None]
    on_failure: Callable[[TaskFailure], None]


class InProcessExecutor:
    """A deterministic `Executor`: a call runs only when the event loop and the I/O pool are idle.

    Args:
        node: The resources of its one node, which set the number of workers.
        raise_errors: Let a learner's exceptions propagate to the caller.
    """

    is_elastic = False

    def __init__(self, node: NodeResources, raise_errors: bool = False) -> None:
        self._node = node
        self._raise_errors = raise_errors
        self._workers: dict[Hashable, Worker] = {}
        self._calls: deque[WorkerCall] = deque()

    @contextmanager
    def connect(self, loop: EventLoop) -> Iterator[Self]:
        """The `ExecutorFactory` of this executor."""
        self._loop = loop
        try:
            yield self
        finally:
            self._workers.clear()
            self._calls.clear()

    def list_nodes(self) -> dict[str, NodeResources]:
        return {_NODE_ID: self._node}

    def start_worker(
        self,
        worker_id: Hashable,
        request: ResourceRequest,
        on_started: Callable[[str], None],
        on_failure: Callable[[TaskFailure], None],
    ) -> None:
        self._workers[worker_id] = Worker(self._raise_errors)
        self._loop.post(on_started, _NODE_ID)

    def stop_worker(self, worker_id: Hashable) -> None:
        self._workers.pop(worker_id, None)
        self._calls = deque(call for call in self._calls if call.worker_id != worker_id)

    def call_worker(
        self,
        worker_id: Hashable,
        method: Callable[..., tuple[Any, Any]],
        arguments: Sequence[Any],
        on_reply: Callable[[Any, Any], None],
        on_failure: Callable[[TaskFailure], None],
    ) -> None:
        call = WorkerCall(worker_id, method, arguments, on_reply, on_failure)
        # Batches must not interleave, because functions share the process's random generators.
        if method is Worker.continue_batch:
            self._calls.appendleft(call)
        else:
            self._calls.append(call)

    def put_object(self, value: Any) -> Any:
        return value

    def get_object(self, reference: Any) -> Any:
        return reference

    def wait_for_events(self, timeout: float) -> None:
        if self._loop.is_idle and self._calls:
            self.execute_call(self._calls.popleft())
        else:
            self._loop.run_callbacks(timeout)

    def execute_call(self, call: WorkerCall) -> None:
        """Run `call`, and deliver its reply."""
        call.on_reply(*call.method(self._workers[call.worker_id], *call.arguments))
