"""Optimisers that give every member of a stack its own rate, weight decay and step count.

Each follows its namesake in `torch.optim`, which takes those settings per group and not per row.
They use tensor methods alone, so reading the table does not import PyTorch.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

ADAM_BETAS = 0.9, 0.999
ADAM_EPS = 1e-8
ADADELTA_RHO = 0.95
ADADELTA_EPS = 1e-7
SGD_MOMENTUM = 0.9


class Step(NamedTuple):
    """The settings of one update. Each tensor is [members, 1]."""

    rate: Tensor
    # Counted from 1.
    number: Tensor
    # None when no member has any.
    decay: Tensor | None


def _adadelta(weights: Tensor, gradient: Tensor, step: Step, squares: Tensor, moves: Tensor) -> None:
    squares.mul_(ADADELTA_RHO).addcmul_(gradient, gradient, value=1 - ADADELTA_RHO)
    move = gradient.mul_((squares + ADADELTA_EPS).div_(moves + ADADELTA_EPS).rsqrt_())
    moves.mul_(ADADELTA_RHO).addcmul_(move, move, value=1 - ADADELTA_RHO)
    weights.addcmul_(move, step.rate, value=-1)


def _adagrad(weights: Tensor, gradient: Tensor, step: Step, squares: Tensor) -> None:
    # The sums start at 0.1, so the usual epsilon would be lost in rounding.
    squares.addcmul_(gradient, gradient)
    weights.addcmul_(gradient.mul_(squares.rsqrt()), step.rate, value=-1)


def _sgd(weights: Tensor, gradient: Tensor, step: Step, velocity: Tensor) -> None:
    weights.addcmul_(velocity.mul_(SGD_MOMENTUM).add_(gradient), step.rate, value=-1)


def _adamw(weights: Tensor, gradient: Tensor, step: Step, mean: Tensor, squares: Tensor) -> None:
    beta_1, beta_2 = ADAM_BETAS
    mean.lerp_(gradient, 1 - beta_1)
    squares.mul_(beta_2).addcmul_(gradient, gradient, value=1 - beta_2)
    # 1 - beta ** number, which would lose four digits in float32 if it were computed that way.
    seen_1, seen_2 = (-(step.number * math.log(beta)).expm1() for beta in (beta_1, beta_2))
    spread = (squares / seen_2).sqrt_().add_(ADAM_EPS)
    weights.addcmul_(gradient.copy_(mean).div_(spread), step.rate / seen_1, value=-1)


@dataclass(frozen=True)
class Optimizer:
    summary: str
    # The settings that naming this optimiser brings with it.
    defaults: dict[str, Any]
    rule: Callable[..., None]
    # The arrays that `rule` keeps beside the weights, with their initial values.
    slots: dict[str, float]
    decouples_decay: bool = False

    def update(self, weights: Tensor, gradient: Tensor, step: Step, slots: dict[str, Tensor]) -> None:
        """Take one step in place. All arrays are [members, weights], and `gradient` is overwritten."""
        if step.decay is not None and self.decouples_decay:
            weights.mul_(1 - step.rate * step.decay)
        elif step.decay is not None:
            gradient.addcmul_(weights, step.decay)
        self.rule(weights, gradient, step, **slots)


def _defaults(learning_rate: float, **changes: Any) -> dict[str, Any]:
    usual = {
        "batch_size": 128,
        "epochs": 24,
        "schedule": "constant",
        "weight_decay": 0.0,
        "loss_scale": "mean",
    }
    return {"learning_rate": learning_rate, **usual, **changes}


OPTIMIZERS: dict[str, Optimizer] = {
    "adadelta": Optimizer(
        "Adadelta with Keras's constants, as in the pairwise paper",
        _defaults(1.0),
        _adadelta,
        slots={"squares": 0.0, "moves": 0.0},
    ),
    "adagrad": Optimizer(
        "Adagrad on losses summed over the batch, which reproduces the confusion paper",
        _defaults(0.1, batch_size=200, epochs=10, loss_scale="sum"),
        _adagrad,
        slots={"squares": 0.1},
    ),
    "sgd": Optimizer("Gradient descent with momentum 0.9", _defaults(0.05), _sgd, slots={"velocity": 0.0}),
    "adamw": Optimizer(
        "AdamW on a one-cycle schedule: the modern recipe",
        _defaults(0.01, schedule="one-cycle", weight_decay=0.05),
        _adamw,
        slots={"mean": 0.0, "squares": 0.0},
        decouples_decay=True,
    ),
}
