"""Training objectives. They use tensor methods alone, so reading the table does not import PyTorch.

One user matrix `u` serves every objective that reads one: `u[i, j]` is how much the user wants actual
class i to be called j. The confusion objective and the extended forms take row i as the weights of the
outputs for class i, so a floor of 0.05 already shapes the errors strongly.

The bilinear forms (Resheff et al.) need costs, and take each cell's regret: the largest entry of its row
less its own. The identity then costs 1 for every mistake. With a floor f a mistake costs 1 - f, and still 1
in a zeroed cell, so these two call for a high floor: 0.9 makes a zeroed cell ten times dearer than the rest.

The extended forms are reconstructions, since the paper's text lacks their listings: each replaces the
one-hot target with its class's row of `u`, which for the identity changes nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

# The bilinear forms' share of the loss. Cross-entropy has the rest, and keeps a gradient where costs are 0.
COST_SHARE = 0.9
# Terms that underflow are below 1e-38, so they are lost in the rounding of any sum above this.
_LEAST_CELL = 1e-25


def _cross_entropy(logits: Tensor, targets: Tensor, user_matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Minus the log of the probability given to the actual class."""
    return -_total(targets * _log_outputs(logits)), _total(targets)


def _square(logits: Tensor, targets: Tensor, user_matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The squared distance between the probabilities and the one-hot target."""
    return _squared_distance(logits, targets, targets), _total(targets)


def _confusion(logits: Tensor, targets: Tensor, user_matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Minus the log of each cell of the batch's soft confusion matrix, weighted by the user matrix."""
    present = _widened(targets).sum(-1, keepdim=True) > 0
    log_cells = _log_of_product(logits, targets, user_matrix * present > 0)
    if log_cells is None:
        log_cells = _log_soft_confusion(_log_outputs(logits), targets, present)
    return -_total(user_matrix * log_cells), _total(present.to(log_cells.dtype))


def _extended_cross_entropy(logits: Tensor, targets: Tensor, user_matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Cross-entropy with the actual class's row of the user matrix as the target (a reconstruction)."""
    return -_total(_rows(user_matrix, targets) * _log_outputs(logits)), _total(targets)


def _extended_square(logits: Tensor, targets: Tensor, user_matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Square loss with the actual class's row of the user matrix as the target (a reconstruction)."""
    return _squared_distance(logits, _rows(user_matrix, targets), targets), _total(targets)


def _bilinear(logits: Tensor, targets: Tensor, user_matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Expected cost mixed with cross-entropy; a cell costs its row's largest weight less its own."""
    log_y = _log_outputs(logits)
    return _mixed_cost(log_y, log_y.exp(), targets, user_matrix), _total(targets)


def _log_bilinear(logits: Tensor, targets: Tensor, user_matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Bilinear with -log(1 - p) in place of each probability p, which punishes confident mistakes more."""
    log_y = _log_outputs(logits)
    return _mixed_cost(log_y, -_log_complement(log_y), targets, user_matrix), _total(targets)


@dataclass(frozen=True)
class Objective:
    # (logits [..., classes, batch], targets [..., classes, batch], user matrix [..., classes, classes])
    # -> (the loss summed over the batch [...], what a mean divides that sum by [...]).
    # Targets are one-hot; a masked sample's targets are all zero. A fully masked batch gives (0, 0).
    loss: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
    uses_matrix: bool = True


OBJECTIVES: dict[str, Objective] = {
    "cross-entropy": Objective(_cross_entropy, uses_matrix=False),
    "square": Objective(_square, uses_matrix=False),
    "confusion": Objective(_confusion),
    "extended-cross-entropy": Objective(_extended_cross_entropy),
    "extended-square": Objective(_extended_square),
    "bilinear": Objective(_bilinear),
    "log-bilinear": Objective(_log_bilinear),
}

USES_MATRIX = frozenset(name for name, objective in OBJECTIVES.items() if objective.uses_matrix)


def _widened(values: Tensor) -> Tensor:
    # float16 overflows at 65,504 and bfloat16 cannot count past 256.
    return values.float() if values.element_size() < 4 else values


def _total(values: Tensor) -> Tensor:
    return _widened(values).sum((-2, -1))


def _log_outputs(logits: Tensor) -> Tensor:
    return _widened(logits).log_softmax(-2)


def _rows(matrix: Tensor, targets: Tensor) -> Tensor:
    """Each sample's row of the matrix [..., classes, batch]; zeros for a masked sample."""
    matrix = _widened(matrix)
    return matrix.mT @ targets.to(matrix.dtype)


def _squared_distance(logits: Tensor, wanted: Tensor, targets: Tensor) -> Tensor:
    return _total((_widened(logits).softmax(-2) - wanted).square() * targets.sum(-2, keepdim=True))


def _mixed_cost(log_y: Tensor, exposure: Tensor, targets: Tensor, user_matrix: Tensor) -> Tensor:
    costs = _rows(user_matrix.amax(-1, keepdim=True) - user_matrix, targets)
    return COST_SHARE * _total(costs * exposure) - (1 - COST_SHARE) * _total(targets * log_y)


def _log_complement(log_y: Tensor) -> Tensor:
    """log(1 - y). Only the largest output can round to 1, and its complement is the sum of the others."""
    top = log_y.detach().max(-2, keepdim=True).indices
    others = log_y.scatter(-2, top, -math.inf)
    return (-others.exp()).log1p().scatter(-2, top, others.logsumexp(-2, keepdim=True))


def _log_of_product(logits: Tensor, targets: Tensor, wanted: Tensor) -> Tensor | None:
    """The `wanted` cells' logs by one matrix product, or None where that could lose one to underflow.

    Looking at the cells costs nothing on the CPU, but another device would have to be waited for.
    """
    if not logits.is_cpu or logits.element_size() < 4:
        return None
    cells = (targets.to(logits.dtype) @ logits.softmax(-2).mT).where(wanted, 1)
    return cells.log() if cells.element_size() >= 4 and cells.min() > _LEAST_CELL else None


def _log_soft_confusion(log_y: Tensor, targets: Tensor, present: Tensor) -> Tensor:
    """The log of the sum of output j over the samples of class i [..., i, j]; 0 for an absent class.

    Each cell is shifted by its own largest term, so its sum is at least 1. One shift per output would
    not do: a cell whose samples are all confidently elsewhere would underflow, and lose its gradient.
    """
    classes = log_y.shape[-2]
    targets = targets.to(log_y.dtype)
    kept, actual = targets.max(-2, keepdim=True)
    # Masked samples form a group of their own, so that they set no class's shift.
    group = actual.masked_fill(kept == 0, classes).expand_as(log_y)
    peaks = log_y.new_full((*log_y.shape[:-1], classes + 1), -math.inf)
    peaks.scatter_reduce_(-1, group, log_y.detach(), "amax")
    sums = targets @ (log_y - peaks.gather(-1, group)).exp().mT
    return _widened(sums).where(present, 1).log() + peaks[..., :classes].mT.where(present, 0)
