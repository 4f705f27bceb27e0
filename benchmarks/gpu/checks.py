"""Compares training and prediction on the GPU with the CPU, on the plain path and on the fused one."""

from collections.abc import Iterator
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch
from sklearn.datasets import load_digits

from confshape.data.dataset import Dataset
from confshape.training import inference, sizing
from confshape.training.architectures import Architecture
from confshape.training.config import STANDARD_WARP, Member, Recipe
from confshape.training.families import NETWORKS
from confshape.training.fusion import can_fuse, verify_fused_training
from confshape.training.optimizers import OPTIMIZERS
from confshape.training.parameters import initial_row, to_row
from confshape.training.trainer import Stack

# Of the weights' change over three epochs, in which rounding flips some ReLUs and pools.
TOLERANCE = 0.05
GPU = torch.device("cuda")
# (network, optimiser, changes to the recipe, share of irrelevant samples)
TRAINING_CASES = [
    *((network, "sgd", {}, 0.3) for network in NETWORKS),
    *(("small-cnn", optimizer, {}, 0.0) for optimizer in OPTIMIZERS),
    ("small-cnn", "sgd", {"warp": STANDARD_WARP}, 0.0),
    ("mlp", "sgd", {"objective": "confusion"}, 0.3),
]
# (network, widths, shape, outputs, batch size)
SELF_CHECK_CASES = [
    ("small-cnn", (3, 5, 7), (3, 31, 17), 3, 7),
    ("small-cnn", (8, 16, 180), (1, 28, 28), 45, 200),
    ("large-cnn", (32, 64, 128), (3, 32, 32), 10, 64),
    ("large-cnn", (48, 20, 50), (1, 16, 16), 200, 128),
]


def load_digit_splits() -> tuple[Dataset, Dataset]:
    digits = load_digits()
    dataset = Dataset((digits.images[:, None] * 15).astype(np.uint8), digits.target, tuple("0123456789"))
    return dataset.take(np.arange(1200)), dataset.take(np.arange(1200, len(dataset)))


def create_recipe(network: str, optimizer: str) -> Recipe:
    return Recipe(Architecture(network, NETWORKS[network].widths, (1, 8, 8), 2), optimizer, "cosine", 32, 3)


def train_to_completion(stack: Stack) -> Stack:
    while not stack.done:
        stack.train_epoch()
    return stack


def get_weight_rows(stack: Stack) -> np.ndarray:
    return np.stack([to_row(stack.recipe.architecture, stack.weights(i)) for i in range(len(stack.members))])


def compare_with_cpu(recipe: Recipe, members: list[Member], name: str) -> Iterator[tuple[str, bool]]:
    train, validation = load_digit_splits()
    architecture = recipe.architecture
    initial = np.stack([initial_row(architecture, member.seed) for member in members])
    expected = get_weight_rows(train_to_completion(Stack(recipe, members, train, validation)))
    for is_fused in sorted({False, can_fuse(architecture, recipe.batch_size, train.x, GPU)}):
        arguments = recipe, members, train, validation, "cuda"
        stack = train_to_completion(Stack(*arguments, fused=is_fused))
        actual = get_weight_rows(stack)
        error = np.median(
            np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected - initial, axis=1)
        )
        weights = [stack.weights(index) for index in range(len(members))]
        cpu_logits = inference.predict(architecture, weights, validation.x)
        with patch.object(inference, "is_prediction_worth_fusing", return_value=is_fused):
            logits = [
                stack.predict(validation),
                inference.predict(architecture, weights, validation.x, "cuda"),
            ]
        logit_error = np.abs(logits - cpu_logits).max()
        path = "fused" if is_fused else "plain"
        yield (
            f"{name}, {path}: weights {error:.0e} from the CPU's, logits {logit_error:.0e}, "
            f"graphs {stack.uses_graphs}",
            bool(error < TOLERANCE and logit_error < 1e-3 and stack.uses_graphs),
        )
        if is_fused:
            interrupted = Stack(*arguments, fused=True)
            interrupted.train_epoch()
            states = [interrupted.state(index) for index in range(len(members))]
            resumed = train_to_completion(Stack(*arguments, states=states, fused=True))
            yield (
                "  it repeats exactly, through a checkpoint",
                np.array_equal(get_weight_rows(resumed), actual),
            )


def run_self_checks() -> Iterator[tuple[str, bool]]:
    for network, widths, shape, output_count, batch_size in SELF_CHECK_CASES:
        recipe = Recipe(
            Architecture(network, widths, shape, output_count), "adamw", "constant", batch_size, 1
        )
        member = Member(tuple(range(output_count)), 0, 0.01, dropout_1=0.1, dropout_2=0.1)
        train = Dataset(np.zeros((1, *shape), np.uint8), np.zeros(1, np.int64), ("a",))
        has_passed = can_fuse(recipe.architecture, batch_size, train.x, GPU) and verify_fused_training(
            Stack, recipe, [member], train, GPU
        )
        yield (
            f"The self-check passes for widths {widths}, images {shape} and batch size {batch_size}",
            has_passed,
        )


def run_section() -> Iterator[tuple[str, bool]]:
    # TF32's rounding would hide a small fault of the plain path.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for network, optimizer, changes, irrelevant in TRAINING_CASES:
            rate = OPTIMIZERS[optimizer].defaults["learning_rate"] / 5
            members = [
                Member((n, n + 1), n, rate, 0.01, 0.1 * n, 0.2, irrelevant=irrelevant * n) for n in range(3)
            ]
            recipe = replace(create_recipe(network, optimizer), **changes)
            yield from compare_with_cpu(recipe, members, ", ".join([network, optimizer, *changes]))
    yield from run_self_checks()
    members = [Member((n, n + 1), n, 0.001, 0.01) for n in range(3)]
    with patch.object(sizing, "_UPDATES_WORTH_FUSING", 0):
        stack = Stack(create_recipe("mlp", "adamw"), members, *load_digit_splits(), "cuda", fused=False)
    yield "Plain graphs pass their trials with a compiled optimiser", train_to_completion(stack).uses_graphs
