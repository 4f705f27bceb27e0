"""Training steps as CUDA graphs, each of which is used only once it has matched the plain step.

A step of small networks is many short kernels, which Python launches more slowly than a GPU runs them.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from confshape.training.optimizers import Step
from confshape.training.samples import Batch
from confshape.training.tensors import take

logger = logging.getLogger(__name__)

Stepper = Callable[[Batch, Step], None]
# Turns work into a function that repeats it on the same memory. It may also do the work.
Recorder = Callable[[Callable[[], None]], Callable[[], None]]

# Of a step's change to an array. Kernels that sum in no fixed order differ by far less.
_TOLERANCE = 1e-2
_ROUNDING = 1e-6


def recorder_for(device: torch.device) -> Recorder | None:
    if device.type != "cuda":
        return None
    # Nothing that a step allocates outlives it, so its graphs can share their memory in any order.
    pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)

    def record(work: Callable[[], None]) -> Callable[[], None]:
        graph, usual = torch.cuda.CUDAGraph(), torch.cuda.current_stream(device)
        stream.wait_stream(usual)
        try:
            # This also puts the stream back after a failed recording, which `torch.cuda.graph` does not.
            with torch.cuda.device(device), torch.cuda.stream(stream):
                # Libraries set themselves up on a stream's first use, which cannot be recorded.
                work()
                with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                    work()
        finally:
            usual.wait_stream(stream)
        return graph.replay

    return record


@dataclass
class _Graph:
    # The arguments that it reads, which are overwritten for each step.
    arguments: tuple[Batch, Step]
    replay: Callable[[], None] | None = None


class Graphs:
    """Takes the steps that `plain` would. `recorded` is its faster twin, and `state` all that they change.

    There is a graph for each shape of step. It is recorded on the first batch of that shape and tried on the
    second, which would show a value that it had wrongly kept. After any failure all steps are plain.
    """

    def __init__(self, plain: Stepper, recorded: Stepper, state: Sequence[Tensor], record: Recorder) -> None:
        self._plain, self._recorded, self._state, self._record = plain, recorded, state, record
        self._graphs: dict[tuple[int, ...], _Graph] = {}
        self.is_on = True

    def __call__(self, batch: Batch, step: Step) -> None:
        if not self.is_on:
            return self._plain(batch, step)
        key = batch.members.start, batch.members.stop, *batch.rows.shape, batch.has_padding
        arguments = _gathered(batch), step
        if (graph := self._graphs.get(key)) is None:
            self._graphs[key] = _Graph(tree_map_only(Tensor, lambda each: each.clone(), arguments))
            return self._plain(batch, step)
        if graph.replay is None:
            return self._try(graph, arguments)
        _overwrite(graph.arguments, arguments)
        return graph.replay()

    def _try(self, graph: _Graph, arguments: tuple[Batch, Step]) -> None:
        """Whatever the verdict, the state ends as the plain step leaves it."""
        before = self._copy()
        self._plain(*arguments)
        expected = self._copy()
        try:
            replay = self._record(partial(self._recorded, *graph.arguments))
            _overwrite(self._state, before)
            _overwrite(graph.arguments, arguments)
            replay()
            if not all(map(_agree, before, expected, self._state)):
                raise ArithmeticError("a recorded step differs from the plain one")
            graph.replay = replay
        except Exception as error:
            self.is_on = False
            self._graphs.clear()
            logger.warning("Training continues without CUDA graphs, more slowly: %s", error)
        _overwrite(self._state, expected)

    def _copy(self) -> list[Tensor]:
        return [each.clone() for each in self._state]


def _gathered(batch: Batch) -> Batch:
    """With its own samples for `x`, since warped images lie elsewhere in every epoch."""
    rows = torch.arange(batch.rows.numel(), device=batch.x.device).view(batch.rows.shape)
    return batch._replace(x=take(batch.x, batch.rows), rows=rows)


def _overwrite(homes: Any, values: Any) -> None:
    """Copies each tensor of one nested structure into its counterpart in the other."""
    for home, value in zip(_tensors(homes), _tensors(values), strict=True):
        home.copy_(value)


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _agree(before: Tensor, expected: Tensor, found: Tensor) -> bool:
    """Row by row. A member that has diverged cannot be compared, and is not."""
    allowed = _TOLERANCE * (expected - before).norm(dim=1) + _ROUNDING * expected.norm(dim=1)
    return bool((((found - expected).norm(dim=1) <= allowed) | ~allowed.isfinite()).all())
