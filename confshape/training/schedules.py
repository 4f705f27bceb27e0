"""Learning-rate schedules. They use tensor methods alone, so reading the table does not import PyTorch."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


def _interpolate_cosine(start: float, end: float, progress: Tensor) -> Tensor:
    return end + (start - end) / 2 * (1 + (math.pi * progress).cos())


def _constant(completed_steps: Tensor, total_steps: Tensor) -> Tensor:
    """The same rate throughout."""
    return completed_steps.new_ones(completed_steps.shape)


def _one_cycle(completed_steps: Tensor, total_steps: Tensor) -> Tensor:
    """Up from 1/25 of the rate over the first 30 % of the steps, then down to almost nothing."""
    peak = 0.3 * total_steps - 1
    rising = _interpolate_cosine(1 / 25, 1, completed_steps / peak.clamp(min=1e-9))
    falling = _interpolate_cosine(1, 1 / 25e4, (completed_steps - peak) / (total_steps - 1 - peak))
    return rising.where(completed_steps <= peak, falling)


def _cosine(completed_steps: Tensor, total_steps: Tensor) -> Tensor:
    """Down from the full rate to zero along half a cosine."""
    return _interpolate_cosine(1, 0, completed_steps / total_steps)


# (completed steps [steps, members], each member's steps in the whole run [members]), both in float64
# -> the fraction of each member's learning rate to use [steps, members].
SCHEDULES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "constant": _constant,
    "one-cycle": _one_cycle,
    "cosine": _cosine,
}
