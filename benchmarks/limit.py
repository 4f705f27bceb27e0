"""The least time that one core needs for the arithmetic of a training step."""

import time

import numpy as np
from numba import njit, types

from benchmarks.timing import seconds
from confshape.training.architectures import Architecture
from confshape.training.kernel.lanes import LANES, VECTOR, traced

# Independent sums: enough to keep two multiply-add units busy, and few enough for sixteen registers.
CHAINS, TURNS = 12, 20_000_000
SUMS = types.UniTuple(VECTOR, CHAINS)


@traced(SUMS)
def _load(memory):
    return [memory[n * LANES] for n in range(CHAINS)]


@traced(SUMS)
def _multiply_add(sums, factors):
    return [factors[0] * each + factors[1] for each in sums]


@traced(types.none)
def _store(sums, memory):
    for n, each in enumerate(sums):
        memory[n * LANES] = each


@njit
def _spin(memory: np.ndarray, turns: int) -> None:
    sums = factors = _load(memory)
    for _ in range(turns):
        sums = _multiply_add(sums, factors)
    _store(sums, memory)


def multiply_adds_per_second() -> float:
    """In registers, with nothing else to do."""

    def spin() -> None:
        _spin(np.full(CHAINS * LANES, 0.5, np.float32), TURNS)

    return CHAINS * LANES * TURNS / seconds(spin, 7, time.process_time)


def multiply_adds_per_sample(architecture: Architecture) -> int:
    """Forward, and the gradients of each layer's weights and, but for the first layer, of its inputs."""
    return 3 * architecture.multiply_adds - architecture.layers[0].multiply_adds
