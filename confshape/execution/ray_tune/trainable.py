"""The Ray Tune trainable. Each Tune trial is one worker process, which runs many batches."""

from typing import Any

import ray
from ray import tune

from confshape.execution.worker import Worker


class OpaquePayload:
    """Carries a value through a Tune result, which Tune would otherwise copy, log and retain."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __deepcopy__(self, memo: dict[int, Any]) -> "OpaquePayload":
        return self

    def pop_value(self) -> Any:
        """Return the value, and drop the reference to it."""
        value = self._value
        self._value = None
        return value


class WorkerTrainable(tune.Trainable):
    """Reports its actor handle in its only Tune step. The driver then calls `call_method` directly."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory([dict(config["bundle"])])

    def setup(self, config: dict[str, Any]) -> None:
        self._worker = Worker(owns_process=True)

    def step(self) -> dict[str, Any]:
        context = ray.get_runtime_context()
        return {"actor": OpaquePayload(context.current_actor), "worker_node_id": context.get_node_id()}

    @ray.method(num_returns=2)
    def call_method(self, name: str, *arguments: Any) -> tuple[Any, Any]:
        """Call the method `name` of the worker. Its reply and its output become separate objects."""
        return getattr(self._worker, name)(*arguments)
