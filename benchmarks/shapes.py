"""Training many shapes on one core, beside the plain loop: microseconds for a sample and network.

    python -m benchmarks.shapes [OPTIMIZER] [PART OF A NAME]

A lone network is a stack of one. In a full stack, every member has its own seed, and so its own batches.
"""

import sys
from dataclasses import replace
from math import prod

import torch
from torch import nn

from benchmarks import plain
from benchmarks.timing import taking_turns
from confshape.training.architectures import Architecture, canonical_arguments
from confshape.training.config import Member, Recipe
from confshape.training.families import NETWORKS
from confshape.training.networks import has_bfloat16
from confshape.training.optimizers import OPTIMIZERS
from confshape.training.sizing import seconds_per_sample, stack_size
from confshape.training.trainer import Stack
from confshape.usercode import Code

ROUNDS, SECONDS_FOR_A_STACK = 5, 0.3
MNIST, COLOUR = (1, 28, 28), (3, 32, 32)


def own_mlp(shape: tuple[int, ...], outputs: int, width: int) -> nn.Module:
    hidden = nn.Linear(prod(shape), width), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.2)
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(width, outputs))


def own_cnn(shape: tuple[int, ...], outputs: int, width: int) -> nn.Module:
    first = nn.Conv2d(shape[0], width, 3), nn.BatchNorm2d(width), nn.ReLU(), nn.MaxPool2d(2)
    second = nn.Conv2d(width, width, 3), nn.ReLU(), nn.Flatten(), nn.Dropout(0.2)
    return nn.Sequential(*first, *second, nn.LazyLinear(outputs))


# The network, its widths unless they are the usual ones, a sample's shape, the classes and the batch size.
CASES = [
    ("small-cnn", None, (1, 8, 8), 10, 32),
    ("small-cnn", None, (1, 16, 16), 2, 128),
    ("small-cnn", None, MNIST, 2, 7),
    ("small-cnn", None, MNIST, 2, 1000),
    ("small-cnn", None, COLOUR, 10, 128),
    ("small-cnn", (5, 11, 40), MNIST, 10, 50),
    ("small-cnn", (8, 16, 64), (1, 28, 56), 100, 128),
    ("small-cnn", (32, 32, 64), COLOUR, 10, 64),
    ("large-cnn", None, MNIST, 10, 128),
    ("deep-cnn", None, (1, 16, 16), 10, 128),
    ("deep-cnn", None, COLOUR, 100, 64),
    ("softmax", None, MNIST, 10, 200),
    ("softmax", None, (13,), 3, 16),
    ("mlp", None, (30,), 2, 32),
    ("mlp", None, MNIST, 10, 128),
    ("mlp", (512, 512), (200,), 100, 512),
    (own_mlp, 64, (30,), 2, 32),
    (own_mlp, 1024, MNIST, 2, 128),
    (own_cnn, 8, (1, 8, 8), 2, 32),
    (own_cnn, 16, MNIST, 2, 128),
]


def architecture_of(network, widths, shape: tuple[int, ...], classes: int) -> Architecture:
    if network in NETWORKS:
        return Architecture(network, widths or NETWORKS[network].widths, shape, classes)
    code = Code.of(network)
    return Architecture(code.name, (), shape, classes, code, canonical_arguments({"width": widths}))


def measure(recipe: Recipe) -> str:
    architecture, full = recipe.architecture, stack_size(recipe, "cpu")
    step = seconds_per_sample(recipe, "cpu") * recipe.batch_size * full
    data = plain.random_data(
        architecture, recipe.batch_size * min(max(2, int(SECONDS_FOR_A_STACK / 3 / step)), 200)
    )
    classes, rate = tuple(range(architecture.outputs)), OPTIMIZERS[recipe.optimizer].defaults["learning_rate"]

    def stack(count: int, recipe: Recipe = recipe) -> plain.Epoch:
        return Stack(
            recipe, [Member(classes, seed, rate / 10) for seed in range(count)], data, None
        ).train_epoch

    rivals = {"plain": plain.loop(plain.Task.of(recipe, data)), "lone": stack(1)}
    if full > 1:
        rivals["full"] = stack(full)
    if architecture.network in ("large-cnn", "deep-cnn") and has_bfloat16(torch.device("cpu")):
        rivals["lone in bfloat16"] = stack(1, replace(recipe, precision="bfloat16"))
    times = taking_turns(rivals, ROUNDS)
    loop = times.pop("plain")
    gains = (f"{name} {loop / each * (full if name == 'full' else 1):.2f}x" for name, each in times.items())
    return f"plain {loop / len(data) * 1e6:.1f} us; {', '.join(gains)} ({full} in a stack)"


def main(optimizer: str = "adamw", part: str = "") -> None:
    torch.set_num_threads(1)
    for network, widths, shape, classes, batch_size in CASES:
        architecture = architecture_of(network, widths, shape, classes)
        name = f"{architecture.network} {widths or ''} on {shape}, {classes} classes, batch {batch_size}"
        if part in name:
            print(
                f"{name}: {measure(Recipe(architecture, optimizer, 'constant', batch_size, ROUNDS))}",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
