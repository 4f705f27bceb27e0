"""Whether reduced-precision operands change the final validation error on MNIST, over five seeds."""

from collections.abc import Iterator

import numpy as np
import torch

from benchmarks.gpu.checks import train_to_completion
from confshape.data.splits import prepare
from confshape.home import Home
from confshape.training.architectures import Architecture
from confshape.training.config import Member, Recipe
from confshape.training.families import NETWORKS
from confshape.training.trainer import Stack

SEED_COUNT = 5
# (network, optimiser, learning rate, epochs, dropout rates, the reduced precision, whether it is fused)
CASES = [
    ("small-cnn", "adadelta", 1.0, 12, (0.0, 0.0), "float32", True),
    ("large-cnn", "adamw", 0.003, 5, (0.25, 0.5), "float32", True),
    ("deep-cnn", "adamw", 0.003, 3, (0.1, 0.0), "bfloat16", False),
]


def run_section() -> Iterator[tuple[str, bool]]:
    splits = prepare(train="mnist", cache=Home.find().downloads).sets
    datasets = splits["train"], splits["validation"]
    for network, optimizer, rate, epochs, dropouts, precision, is_fused in CASES:
        architecture = Architecture(network, NETWORKS[network].widths, (1, 28, 28), 10)
        members = [Member(tuple(range(10)), seed, rate, 0.0, *dropouts) for seed in range(SEED_COUNT)]
        errors = []
        for stack_precision, fused in (("float32", False), (precision, is_fused)):
            recipe = Recipe(architecture, optimizer, "cosine", 128, epochs, precision=stack_precision)
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                stack = train_to_completion(Stack(recipe, members, *datasets, "cuda", fused=fused))
            errors.append(stack.score(splits["validation"])[1])
        exact, reduced = errors
        # Two standard errors of the difference between the means.
        margin = 2 * np.sqrt((exact.var(ddof=1) + reduced.var(ddof=1)) / SEED_COUNT)
        yield (
            f"{network}, {epochs} epochs: {exact.mean():.2%} ± {exact.std(ddof=1):.2%} in strict float32, "
            f"{reduced.mean():.2%} ± {reduced.std(ddof=1):.2%} {'fused' if is_fused else f'in {precision}'}",
            bool(reduced.mean() <= exact.mean() + margin),
        )
