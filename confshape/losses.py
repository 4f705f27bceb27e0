"""The training objectives as plain losses, for a PyTorch loop of your own.

    wanted = confshape.methods.user_matrix.build(labels, floor=0.05, zero_rows=["7"])
    loss = confshape.losses.confusion(model(images), targets, wanted)

Every objective is here under its name, with underscores for hyphens, such as `extended_cross_entropy`.
Each takes logits [batch, classes] and integer targets [batch]; a target of -100 is ignored, as in
`torch.nn.functional.cross_entropy`. `user_matrix[i, j]` is how much you want actual class i to be called j,
and defaults to the identity. The reduction "mean" divides the "sum" by the number of samples, or for
`confusion` by the number of classes in the batch. Half-precision logits give a float32 loss.
"""

from typing import Literal

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from confshape.errors import InputError, check_choice
from confshape.methods.objectives import OBJECTIVES, USES_MATRIX
from confshape.methods.user_matrix import checked

IGNORED = -100


class Loss:
    """The objective of this name in `OBJECTIVES`, in PyTorch's conventions."""

    def __init__(self, name: str) -> None:
        check_choice("objective", name, OBJECTIVES)
        self.name = name
        self.__doc__ = OBJECTIVES[name].loss.__doc__

    def __repr__(self) -> str:
        return f"Loss({self.name!r})"

    def __call__(
        self,
        logits: Tensor,
        targets: Tensor,
        user_matrix: Tensor | ArrayLike | None = None,
        reduction: Literal["mean", "sum"] = "mean",
    ) -> Tensor:
        if reduction not in ("mean", "sum"):
            raise InputError(f"The reduction must be 'mean' or 'sum', not {reduction!r}.")
        if user_matrix is not None and self.name not in USES_MATRIX:
            extended = f"extended-{self.name}"
            hint = f"; {extended} does" if extended in USES_MATRIX else ""
            raise InputError(f"{self.name} reads no user matrix{hint}.")
        _check_shapes(logits, targets)
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        one_hot, matrix = _one_hot(targets, logits), _matrix(user_matrix, logits)
        # Autocast would round the objectives' small matrix products to half precision.
        with torch.autocast(logits.device.type, enabled=False):
            total, count = OBJECTIVES[self.name].loss(logits.T, one_hot.T, matrix)
        return total / count.clamp(min=1) if reduction == "mean" else total


def _check_shapes(logits: Tensor, targets: Tensor) -> None:
    if logits.ndim != 2 or logits.shape[1] < 2:
        raise InputError(
            f"Logits must have the shape [batch, classes] with 2 or more classes, not {list(logits.shape)}."
        )
    if targets.shape != logits.shape[:1]:
        raise InputError(
            f"Targets must have the shape [{len(logits)}], one class per sample, not {list(targets.shape)}."
        )
    if targets.is_floating_point():
        raise InputError(f"Targets must be integer class numbers, not {targets.dtype}.")


def _one_hot(targets: Tensor, logits: Tensor) -> Tensor:
    targets, classes = targets.long(), logits.shape[1]
    one_hot = targets[:, None] == torch.arange(classes, device=targets.device)
    unknown = ~one_hot.any(1) & (targets != IGNORED)
    if unknown.any():
        raise InputError(f"Targets must lie between 0 and {classes - 1}, but one is {targets[unknown][0]}.")
    return one_hot.to(logits)


def _matrix(user_matrix: Tensor | ArrayLike | None, logits: Tensor) -> Tensor:
    classes = logits.shape[1]
    if user_matrix is None:
        return torch.eye(classes, dtype=logits.dtype, device=logits.device)
    if isinstance(user_matrix, Tensor):
        user_matrix = user_matrix.detach().cpu().double().numpy()
    return torch.from_numpy(checked(user_matrix, [str(k) for k in range(classes)])).to(logits)


_LOSSES = {name.replace("-", "_"): Loss(name) for name in OBJECTIVES}


def __getattr__(name: str) -> Loss:
    if name not in _LOSSES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _LOSSES[name]


def __dir__() -> list[str]:
    return [*globals(), *_LOSSES]
