"""Times whole epochs of pair networks: shuffle, gather, forward, backward and Adadelta at batch size 128."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations, cycle, islice
from typing import NamedTuple

import torch

from benchmarks import plain
from benchmarks.timing import seconds
from confshape.training.architectures import Architecture
from confshape.training.config import Member, Recipe
from confshape.training.families import NETWORKS
from confshape.training.sizing import seconds_per_sample
from confshape.training.trainer import Stack

BATCH_SIZE = 128
ROUND_COUNT = 3
# As in MNIST.
SAMPLES_PER_CLASS = 6000


class Workload(NamedTuple):
    network: str
    member_count: int
    widths: tuple[int, ...] = ()
    shape: tuple[int, ...] = (1, 28, 28)
    dropout: float = 0.0
    precision: str = "float32"

    @property
    def architecture(self) -> Architecture:
        return Architecture(self.network, self.widths or NETWORKS[self.network].widths, self.shape, 2)

    def __str__(self) -> str:
        changes = [
            f"{name} {value}"
            for name, default in self._field_defaults.items()
            if (value := getattr(self, name)) != default
        ]
        return ", ".join([f"{self.member_count} x {self.network}", *changes])


TARGET_WORKLOADS = Workload("small-cnn", 900), Workload("small-cnn", 45), Workload("large-cnn", 45)
# The tiles were not tuned on these.
OTHER_WORKLOADS = (
    Workload("small-cnn", 1),
    Workload("small-cnn", 45, dropout=0.25),
    Workload("small-cnn", 45, precision="bfloat16"),
    Workload("small-cnn", 45, (8, 16, 180)),
    Workload("small-cnn", 45, shape=(3, 32, 32)),
    Workload("large-cnn", 1),
    Workload("large-cnn", 45, dropout=0.25),
    Workload("large-cnn", 45, shape=(3, 32, 32)),
    Workload("mlp", 45),
    Workload("deep-cnn", 45),
    Workload("deep-cnn", 45, precision="bfloat16"),
)


def read_gpu_clock() -> float:
    torch.cuda.synchronize()
    return time.perf_counter()


def prepare_stack(workload: Workload, fused: bool | None, samples_per_class: int) -> tuple[Stack, int]:
    """Return a stack, and the number of samples that all its members read in an epoch."""
    architecture = workload.architecture
    recipe = Recipe(architecture, "adadelta", "constant", BATCH_SIZE, 100, precision=workload.precision)
    dataset = plain.random_data(replace(architecture, outputs=10), 10 * samples_per_class)
    pairs = islice(cycle(combinations(range(10), 2)), workload.member_count)
    members = [
        Member(pair, seed, 1.0, 0.0, workload.dropout, workload.dropout) for seed, pair in enumerate(pairs)
    ]
    return Stack(recipe, members, dataset, None, "cuda", fused=fused), 2 * samples_per_class * len(members)


def measure_nanoseconds(train: Callable[[], object], sample_count: int) -> float:
    """Return the median time for one sample and network."""
    return seconds(train, ROUND_COUNT, read_gpu_clock) / sample_count * 1e9


def run_section() -> Iterator[tuple[str, None]]:
    for workload in (*TARGET_WORKLOADS, *OTHER_WORKLOADS):
        figures = []
        for fused in (None, False):
            # The plain path is timed on shorter epochs, in which its fixed costs are still negligible.
            stack, sample_count = prepare_stack(workload, fused, SAMPLES_PER_CLASS if fused is None else 1280)
            # Plain graphs are recorded in the first epoch.
            stack.train_epoch()
            nanoseconds = measure_nanoseconds(stack.train_epoch, sample_count)
            figures.append(f"{nanoseconds:,.1f} ns {'fused' if stack.is_fused else 'plain'}")
            if not stack.is_fused:
                break
        estimate = seconds_per_sample(stack.recipe, "cuda") * 1e9
        yield f"{workload}: {', '.join(figures)} (a full stack's estimate is {estimate:,.0f} ns)", None
