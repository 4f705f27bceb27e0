"""What the trainer asks of a stack's networks, and how the built-in ones answer."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from confshape.training.architectures import Architecture
from confshape.training.config import Member, Recipe
from confshape.training.custom.modules import Modules
from confshape.training.dropout import Dropout, DropoutSampler
from confshape.training.forward import stacked_logits
from confshape.training.parameters import copy_rows_to_device, initial_row, named_views
from confshape.training.samples import Batch


class Networks(Protocol):
    # What the optimiser changes, [members, weights].
    weights: Tensor

    def training(self, epoch: int, samples: int) -> AbstractContextManager[dict[str, Dropout]]:
        """Entered for an epoch of up to this many samples a member. It gives the dropout for the batches."""

    def scoring(self) -> AbstractContextManager[None]:
        """Entered for a pass that must change nothing."""

    def logits(self, batch: Batch) -> Tensor:
        """[members, outputs, samples]"""

    def gradient(self, batch: Batch, logits: Tensor, logit_gradient: Tensor) -> Tensor:
        """Backpropagate from the latest `logits`. The result is laid out like the members' weights."""

    def arrays(self, row: int) -> dict[str, np.ndarray]:
        """A copy of one member's `state_dict`."""

    def buffers(self, row: int) -> dict[str, Tensor]:
        """The part of it that is not in `weights`. Writing to these changes the member."""


def networks_for(recipe: Recipe, members: Sequence[Member], device: torch.device) -> Networks:
    if recipe.architecture.code:
        return Modules(recipe.architecture, members, device)
    dtype = torch.bfloat16 if recipe.precision == "bfloat16" and has_bfloat16(device) else torch.float32
    return _BuiltIn(recipe.architecture, members, device, dtype)


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Elsewhere PyTorch emulates it, more slowly than it computes in float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


class _BuiltIn:
    """`dtype` is that of the convolutions in training. Weights stay in float32, and scoring uses it."""

    def __init__(
        self, architecture: Architecture, members: Sequence[Member], device: torch.device, dtype: torch.dtype
    ) -> None:
        self._architecture = architecture
        self._dtype = dtype
        self._dropouts = DropoutSampler(architecture, members, device)
        rows = np.stack([initial_row(architecture, member.seed) for member in members])
        self.weights = copy_rows_to_device(rows, device)
        self._leaves: dict[tuple[int, int], dict[str, Tensor]] = {}

    def training(self, epoch: int, samples: int) -> AbstractContextManager[dict[str, Dropout]]:
        return nullcontext(self._dropouts.draw_dropouts(epoch, samples))

    def scoring(self) -> AbstractContextManager[None]:
        return nullcontext()

    def logits(self, batch: Batch) -> Tensor:
        leaves = self._leaves_of(batch.members)
        dtype = self._dtype if torch.is_grad_enabled() else torch.float32
        return stacked_logits(self._architecture, leaves, batch.x, batch.rows, batch.dropouts, dtype)

    def gradient(self, batch: Batch, logits: Tensor, logit_gradient: Tensor) -> Tensor:
        parts = torch.autograd.grad(logits, list(self._leaves_of(batch.members).values()), logit_gradient)
        return torch.cat([part.flatten(1) for part in parts], 1)

    def arrays(self, row: int) -> dict[str, np.ndarray]:
        views = named_views(self._architecture, self.weights[row].cpu())
        return {name: view.numpy().copy() for name, view in views.items()}

    def buffers(self, row: int) -> dict[str, Tensor]:
        return {}

    def _leaves_of(self, members: slice) -> dict[str, Tensor]:
        """Kept from step to step, since making views is a good part of what a small step costs."""
        if (key := (members.start, members.stop)) not in self._leaves:
            views = named_views(self._architecture, self.weights[members])
            self._leaves[key] = {name: view.detach().requires_grad_() for name, view in views.items()}
        return self._leaves[key]
