"""Whether a GPU may use the fused kernels: they must cover the shape, and agree with PyTorch on it."""

import logging
import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from math import prod
from typing import TYPE_CHECKING

import numpy as np
import torch

from confshape.data.dataset import Dataset
from confshape.training.architectures import Architecture
from confshape.training.config import Member, Recipe
from confshape.training.gpu import tiles
from confshape.training.gpu.geometry import find_geometry, has_fused_kernels
from confshape.training.optimizers import OPTIMIZERS

if TYPE_CHECKING:
    from confshape.training.trainer import Stack

logger = logging.getLogger(__name__)

# Of a layer's change in two steps. Rounding to float16 flips some ReLUs and pools, which makes a few percent;
# a wrong kernel is off by about the whole change.
_TRAINING_TOLERANCE = 0.2
# Of the logits' magnitude.
_SCORING_TOLERANCE = 1e-4
_CHECK_MEMBER_COUNT = 5

_check_results: dict[Hashable, bool] = {}


def can_fuse(
    architecture: Architecture, batch_size: int, x: np.ndarray | torch.Tensor, device: torch.device
) -> bool:
    """Return whether the kernels cover this network, batch size and dtype of samples on `device`."""
    if device.type != "cuda" or os.environ.get("CONFSHAPE_FUSED_KERNELS") == "0":
        return False
    if not has_fused_kernels(architecture):
        return False
    unit_counts = [prod(architecture.shape) + 1, *(layer.width for layer in architecture.layers)]
    if geometry := find_geometry(architecture):
        if x.itemsize != 1 or not tiles.fits_device(geometry, tiles.get_device_limits(device)):
            return False
        unit_counts.append(geometry.pooled_height * geometry.pooled_width * geometry.window_size)
    # The kernels index within one member's arrays in 32 bits.
    sample_count = max(tiles.pad_sample_count(batch_size), tiles.MAX_SAMPLE_BLOCK)
    return max(architecture.weights, max(unit_counts) * sample_count) < 2**31


def run_self_check(key: Hashable, architecture: Architecture, check: Callable[[], None]) -> bool:
    """Return whether `check` raises no error. It runs once for each key, and a failure is logged."""
    if key not in _check_results:
        try:
            check()
        except torch.OutOfMemoryError:
            # The check holds more members than the stack may. It runs again for the next stack.
            logger.warning(
                "The GPU lacks the memory to check the fused kernels for %s.", architecture.network
            )
            return False
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            logger.warning(
                "The fused GPU kernels are off for %s with widths %s; PyTorch runs it more slowly. %s: %s",
                architecture.network,
                list(architecture.widths),
                type(error).__name__,
                reason,
            )
            _check_results[key] = False
        else:
            _check_results[key] = True
    return _check_results[key]


def check_logits(actual: np.ndarray, expected: np.ndarray) -> None:
    """Raise ArithmeticError unless logits [members, ...] agree, for each member with finite expected ones."""
    is_finite = np.isfinite(expected).reshape(len(expected), -1).all(1)
    error = np.abs(actual - expected)[is_finite].max(initial=0)
    if not error <= _SCORING_TOLERANCE * np.abs(expected[is_finite]).max(initial=1):
        raise ArithmeticError(f"their logits differ from PyTorch's by {error:.1e}")


def verify_fused_training(
    create_stack: Callable[..., "Stack"],
    recipe: Recipe,
    members: Sequence[Member],
    train: Dataset,
    device: torch.device,
) -> bool:
    """Return whether two steps on random data, in the kernels that `members` need, agree with PyTorch."""
    class_count = len(members[0].classes)
    dropout_1 = 0.25 * any(member.dropout_1 for member in members)
    dropout_2 = 0.25 * any(member.dropout_2 for member in members)
    irrelevant = float(any(member.irrelevant for member in members))
    recipe = replace(recipe, schedule="constant", epochs=1, warp=None, precision="float32")

    def check() -> None:
        generator = np.random.default_rng(0)
        # The second batch is short.
        sample_count = recipe.batch_size + -(-recipe.batch_size // 2)
        x = generator.integers(256, size=(sample_count, *recipe.architecture.shape), dtype=np.uint8)
        labels = tuple(map(str, range(class_count)))
        dataset = Dataset(
            x if train.x.dtype == np.uint8 else x / np.float32(255),
            np.arange(sample_count) % class_count,
            labels,
        )
        teacher_logits = generator.normal(size=(sample_count, class_count)) if recipe.teacher else None
        # At a small rate the first step's rounding does not change the second step's gradient.
        rate = OPTIMIZERS[recipe.optimizer].defaults["learning_rate"] / 100
        member = Member(tuple(range(class_count)), 0, rate, 0.0, dropout_1, dropout_2, irrelevant=irrelevant)
        check_members = [replace(member, seed=seed) for seed in range(_CHECK_MEMBER_COUNT)]
        arguments = recipe, check_members, dataset, None, str(device)
        fused = create_stack(*arguments, teacher_logits=teacher_logits, fused=True)
        plain = create_stack(*arguments, teacher_logits=teacher_logits, fused=False)
        check_logits(fused.predict(dataset), plain.predict(dataset))
        _check_epoch(fused, plain)

    key = device, recipe, train.x.dtype, dropout_1, dropout_2, irrelevant
    return run_self_check(key, recipe.architecture, check)


def _check_epoch(fused: "Stack", plain: "Stack") -> None:
    initial_weights = [plain.weights(index) for index in range(_CHECK_MEMBER_COUNT)]
    fused.train_epoch()
    plain.train_epoch()
    errors: dict[str, list[float]] = {}
    for index, initial in enumerate(initial_weights):
        actual = fused.weights(index)
        for name, expected in plain.weights(index).items():
            # The sum of magnitudes is robust to the few steps whose sign an adaptive optimiser flips.
            change = np.abs(expected - initial[name]).sum()
            errors.setdefault(name, []).append(np.abs(actual[name] - expected).sum() / (change + 1e-30))
    for name, member_errors in errors.items():
        if not (error := np.median(member_errors)) <= _TRAINING_TOLERANCE:
            raise ArithmeticError(f"their update of {name} differs from PyTorch's by {error:.0%}")
