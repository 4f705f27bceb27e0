"""The interface that the Ray Tune executor and the in-process executor implement."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from confshape.execution.event_loop import EventLoop
from confshape.execution.failures import TaskFailure
from confshape.execution.resources import NodeResources, ResourceRequest

# An executor's handle of a value that workers can read. In a call's arguments it stands for the value.
type ObjectReference = Any


class ObjectLostError(Exception):
    """The node that held a worker's output is gone."""


class Executor(Protocol):
    """Starts workers and calls their methods. All callbacks run on the event loop."""

    @property
    def is_elastic(self) -> bool:
        """Whether nodes may join and leave, so that it pays to request more workers than fit now."""

    def list_nodes(self) -> dict[str, NodeResources]:
        """Return the resources of each live node, by node id."""

    def start_worker(
        self,
        worker_id: Hashable,
        request: ResourceRequest,
        on_started: Callable[[str], None],
        on_failure: Callable[[TaskFailure], None],
    ) -> None:
        """Request a worker, and call `on_started(node_id)` when it runs. An autoscaler sees the request."""

    def stop_worker(self, worker_id: Hashable) -> None:
        """Cancel the request or kill the worker. Callbacks that are already queued may still run."""

    def call_worker(
        self,
        worker_id: Hashable,
        method: Callable[..., tuple[Any, Any]],
        arguments: Sequence[Any],
        on_reply: Callable[[Any, ObjectReference], None],
        on_failure: Callable[[TaskFailure], None],
    ) -> None:
        """Call a `method` of `Worker`, and then `on_reply(reply, output_reference)`."""

    def put_object(self, value: Any) -> ObjectReference:
        """Make `value` readable by all workers. Any thread may call this."""

    def get_object(self, reference: ObjectReference) -> Any:
        """Return the value behind `reference`. Any thread may call this.

        Raises:
            ObjectLostError: If the node that held the value is gone.
        """

    def wait_for_events(self, timeout: float) -> None:
        """Run the event loop's callbacks, after waiting up to `timeout` seconds for the first."""


# Connects an executor. It is called only once a sweep has work for a worker.
type ExecutorFactory = Callable[[EventLoop], AbstractContextManager[Executor]]
