"""What a sweep will take, worked out without starting anything."""

import math
import random
import timeit
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

import numpy as np

from confshape.errors import InputError
from confshape.machine import allotted_cpus
from confshape.sweep.file.definition import Definition
from confshape.sweep.networks.configuration import Configuration, Training
from confshape.sweep.networks.definition import NetworkSweep
from confshape.sweep.networks.jobs import training_seconds

MAX_NETWORKS = 1_000_000
_START_UP_SECONDS = 8
_MOST_POINTS_SAMPLED = 2000
# Multiply-adds a second in the products below, on a core that trains as fast as `training.sizing` assumes.
_REFERENCE_SPEED = 92e9


@dataclass(frozen=True)
class Estimate:
    name: str
    method: str
    trials: int
    repeats: int
    # Exact for a grid. Where the search chooses the points, it comes from random ones.
    # For a function, this and the time are unknown.
    networks: int | None
    exact: bool
    classes: list[str]
    samples: dict[str, int]
    resources: dict[str, Any]
    # The time to train every network on this machine's CPU workers.
    workers: int
    seconds: float | None
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def estimate(definition: Definition) -> Estimate:
    spec, data = definition.spec, definition.outline if definition.spec.data else None
    exact = spec.method == "grid" or definition.trials == definition.space.size
    networks, work = _work(definition, exact) if isinstance(definition, NetworkSweep) else (None, None)
    cpus = min(allotted_cpus(), spec.resources.max_cpus or math.inf)
    workers = max(1, int(min(cpus // spec.resources.cpu, networks or definition.trials * spec.repeats)))
    return Estimate(
        name=spec.name,
        method=spec.method,
        trials=definition.trials,
        repeats=spec.repeats,
        networks=networks,
        exact=exact,
        classes=list(data.labels) if data else [],
        samples={split: sum(counts) for split, counts in data.counts.items()} if data else {},
        resources=spec.resources.model_dump() | ({"gpu": "auto"} if spec.resources.gpu is None else {}),
        workers=workers,
        seconds=None
        if work is None
        else round(_START_UP_SECONDS + work * _slowness() / workers / spec.resources.cpu, 1),
        notes=definition.notes(),
    )


@cache
def _slowness() -> float:
    """Processors differ threefold. These products are small enough to stay on one core."""
    a, b, out = np.ones((3, 16, 64, 64), np.float32)
    seconds = min(timeit.repeat(lambda: np.matmul(a, b, out), number=1, repeat=20))
    return _REFERENCE_SPEED * seconds / (a.size * 64)


def _work(definition: NetworkSweep, exact: bool) -> tuple[int, float]:
    """The networks to train, and their time on one core."""
    spec, data = definition.spec, definition.outline
    points = min(definition.trials, math.inf if exact else _MOST_POINTS_SAMPLED)
    sets: dict[Training, int] = {}
    for configuration in _configurations(definition, int(points), exact):
        sets[configuration.training] = max(sets.get(configuration.training, 0), configuration.sets)
    classes, scale = len(data.labels), spec.repeats * definition.trials / points
    networks = work = 0.0
    for training, count in sets.items():
        of_pairs, epochs = training.reading == "pair", training.recipe.epochs
        networks += scale * count * (math.comb(classes, 2) if of_pairs else 1)
        # Each class is in one pair with every other.
        samples = sum(data.counts["train"]) * (
            (classes - 1) * (1 + training.member.irrelevant) if of_pairs else 1
        )
        share = definition.halving.estimate_mean_epochs(epochs) / epochs if definition.halving else 1
        work += scale * count * share * training_seconds(training.recipe, samples, "cpu")
    if networks > MAX_NETWORKS:
        raise InputError(
            f"{spec.name} needs {networks:,.0f} networks, and a sweep may have {MAX_NETWORKS:,}."
        )
    return round(networks), work


def _configurations(definition: NetworkSweep, count: int, exact: bool) -> list[Configuration]:
    space, generator = definition.space, random.Random(0)
    grid = space.grid() if exact else None
    configurations = []
    for _ in range(count):
        try:
            configurations.append(definition.configure(next(grid) if grid else space.draw(generator)))
        except InputError:
            # Such a trial fails by itself, with the reason, and trains nothing.
            continue
    return configurations
