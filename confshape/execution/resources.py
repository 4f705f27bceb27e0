"""What a worker requests from the cluster, and how many workers the nodes hold."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from confshape.execution.batching import group_tasks
from confshape.execution.tasks import FitTask, Learner

# A node's resources, under Ray's names.
type NodeResources = Mapping[str, float]

_ACCELERATOR_PREFIX = "accelerator_type:"
_MAX_STACKS_PER_GPU = 4


@dataclass(frozen=True)
class ResourceConfig:
    """The `resources` section of a sweep file. `gpu` is None for `auto`.

    `max_calls` is the largest number of function calls that the search can run at once.
    """

    cpu: int = 1
    gpu: float | None = None
    accelerator: str | None = None
    max_cpus: int | None = None
    max_gpus: int | None = None
    max_calls: float = math.inf

    @property
    def allows_gpus(self) -> bool:
        return 0 not in (self.gpu, self.max_gpus)


@dataclass(frozen=True)
class ResourceRequest:
    """The cores, the fraction of a GPU and the accelerator type that one worker reserves."""

    cpu: int
    gpu: float = 0
    accelerator: str | None = None

    def to_bundle(self) -> dict[str, float]:
        """Return the request under Ray's names for resources."""
        bundle = {"CPU": float(self.cpu)}
        if self.gpu:
            bundle["GPU"] = self.gpu
        if self.accelerator:
            bundle[_ACCELERATOR_PREFIX + self.accelerator] = 0.001
        return bundle


def count_slots(request: ResourceRequest, nodes: Iterable[NodeResources], config: ResourceConfig) -> int:
    """Return how many workers with `request` fit on `nodes`, within the caps of `config`."""
    bundle = request.to_bundle()
    slot_count = sum(
        min(_count_fits(node, name, amount) for name, amount in bundle.items()) for node in nodes
    )
    return int(min(slot_count, get_worker_cap(request, config)))


def get_worker_cap(request: ResourceRequest, config: ResourceConfig) -> float:
    """Return how many workers with `request` fit under `max_cpus` and `max_gpus`; infinity without them."""
    bundle = request.to_bundle()
    caps = {"CPU": config.max_cpus, "GPU": config.max_gpus}
    return min(
        math.inf if cap is None or name not in bundle else _count_fits({name: cap}, name, bundle[name])
        for name, cap in caps.items()
    )


def choose_request(
    config: ResourceConfig, nodes: Sequence[NodeResources], learner: Learner[Any], tasks: Iterable[FitTask]
) -> ResourceRequest:
    """Resolve `resources.gpu: auto` into the request of a training worker.

    Args:
        config: The sweep's resources.
        nodes: The live nodes, without the GPUs that are known to lack CUDA.
        learner: Decides whether batches share a GPU.
        tasks: The waiting tasks.
    """
    if config.gpu is not None:
        return ResourceRequest(config.cpu, config.gpu, config.accelerator)
    if not config.allows_gpus or not (config.accelerator or any(node.get("GPU") for node in nodes)):
        return ResourceRequest(config.cpu, 0, config.accelerator)
    whole_gpu = share_gpu(config, 1)
    gpu_count = count_slots(whole_gpu, nodes, config)
    if not gpu_count:
        return whole_gpu
    if not learner.supports_stacking:
        # Ray fills one GPU before the next, so the node with the fewest cores per GPU sets the fraction.
        gpu_nodes = [node for node in nodes if count_slots(whole_gpu, [node], config)]
        cores_per_gpu = min(node["CPU"] / node["GPU"] for node in gpu_nodes)
        cores_per_gpu = min(cores_per_gpu, (config.max_cpus or math.inf) / gpu_count)
        calls_per_gpu = min(cores_per_gpu / config.cpu, (config.max_calls + gpu_count - 1) / gpu_count)
        return share_gpu(config, max(1, int(calls_per_gpu)))
    # Tasks with one batch key are fastest in one stack. Only batches that would queue gain from sharing.
    groups = group_tasks(tasks, learner).values()
    if all(map(learner.can_share_gpu, groups)):
        for workers_per_gpu in range(min(_MAX_STACKS_PER_GPU, len(groups) // gpu_count), 1, -1):
            request = share_gpu(config, workers_per_gpu)
            # With too few cores for every GPU's workers, Ray would leave some GPUs idle.
            if count_slots(request, nodes, config) == workers_per_gpu * gpu_count:
                return request
    return whole_gpu


def share_gpu(config: ResourceConfig, workers_per_gpu: int) -> ResourceRequest:
    """Return the request with which `workers_per_gpu` workers share one GPU."""
    return ResourceRequest(config.cpu, math.floor(10_000 / workers_per_gpu) / 10_000, config.accelerator)


def count_workers_per_gpu(gpu_fraction: float) -> int:
    """Return how many requests for `gpu_fraction` fit on one GPU."""
    return math.floor(1 / gpu_fraction + 1e-9)


def describe_shortage(
    request: ResourceRequest, nodes: Iterable[NodeResources], config: ResourceConfig
) -> str:
    """Return a sentence that names `request`, the caps and the resources of `nodes`."""
    caps = {"max_cpus": config.max_cpus, "max_gpus": config.max_gpus}
    caps_text = "".join(f", {name} is {cap}" for name, cap in caps.items() if cap is not None)
    nodes_text = "; ".join(sorted({_describe_resources(node) for node in nodes}))
    request_text = _describe_resources(request.to_bundle())
    return f"a worker needs {request_text}{caps_text}, and the nodes have: {nodes_text}."


def _count_fits(node: NodeResources, name: str, amount: float) -> int:
    if name == "GPU":
        # A worker's fraction lies on a single GPU.
        return int(node.get(name, 0)) * count_workers_per_gpu(amount)
    return math.floor(node.get(name, 0) / amount)


def _describe_resources(resources: NodeResources) -> str:
    prefix = _ACCELERATOR_PREFIX
    accelerators = [name.removeprefix(prefix) for name in resources if name.startswith(prefix)]
    text = f"{resources.get('CPU', 0):g} CPU and {resources.get('GPU', 0):g} GPU"
    return f"{text} ({', '.join(accelerators)})" if accelerators else text
