"""Runs one function on every node of the connected Ray, and on each of its GPUs."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


@dataclass(frozen=True)
class NodeProbeResult:
    """`error` is a TimeoutError if no answer came; `started` then tells a hung device from a taken one."""

    node: str
    device: str
    result: Any = None
    error: BaseException | None = None
    started: bool = True


class _Probe:
    """An actor keeps its GPU, so the next one gets another. Tasks could all take turns on the first."""

    def run(self, work: Callable[[str], Any], device: str) -> Any:
        return work(device)


def probe_nodes(work: Callable[[str], Any], seconds: float) -> Iterator[NodeProbeResult]:
    """Calls `work("cpu")` on each node and `work("cuda")` with each GPU, all within `seconds`."""
    deadline = time.monotonic() + seconds
    targets = [(node, device) for node in ray.nodes() if node["Alive"] for device in _list_devices(node)]
    actors = [_start_probe(node, device) for node, device in targets]
    calls = [
        (
            NodeProbeResult(_format_node_name(node), device),
            actor.__ray_ready__.remote(),
            actor.run.remote(work, device),
        )
        for (node, device), actor in zip(targets, actors, strict=True)
    ]
    for result, ready, answer in calls:
        try:
            yield replace(result, result=ray.get(answer, timeout=max(0, deadline - time.monotonic())))
        except ray.exceptions.RayTaskError as error:
            yield replace(result, error=error.cause)
        except ray.exceptions.RayError as error:
            yield replace(result, error=error, started=bool(ray.wait([ready], timeout=0)[0]))


def _list_devices(node: dict[str, Any]) -> list[str]:
    return ["cpu"] + ["cuda"] * int(node["Resources"].get("GPU", 0))


def _start_probe(node: dict[str, Any], device: str) -> Any:
    """It asks for no core, so that a cluster that is busy can be examined too."""
    where = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    actor = ray.remote(_Probe).options(num_cpus=0, num_gpus=int(device == "cuda"), scheduling_strategy=where)
    return actor.remote()


def _format_node_name(node: dict[str, Any]) -> str:
    return f"{node['NodeManagerAddress']} ({node['NodeID'][:6]})"
