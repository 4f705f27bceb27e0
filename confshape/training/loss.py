"""What a stack minimises: the objective, with irrelevant samples and a teacher mixed in."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from confshape.methods.objectives import OBJECTIVES
from confshape.training.config import Member, Recipe
from confshape.training.samples import Batch
from confshape.training.tensors import as_floats


class Loss:
    """Pair heads are read as that many two-class networks, and their losses add up."""

    def __init__(
        self,
        recipe: Recipe,
        members: Sequence[Member],
        teacher_logits: np.ndarray | None,
        device: torch.device,
    ) -> None:
        classes = len(members[0].classes)
        self._is_mean = recipe.loss_scale == "mean"
        self._objective = OBJECTIVES[recipe.objective].loss
        matrices = [np.eye(classes) if each.user_matrix is None else each.user_matrix for each in members]
        self._matrices = as_floats(np.array(matrices), device)
        self._pairs = torch.triu_indices(classes, classes, 1).T.to(device) if recipe.pair_heads else None
        self._mixes = teacher_logits is not None or any(member.irrelevant for member in members)
        self.is_plain_cross_entropy = recipe.objective == "cross-entropy" and not (
            self._mixes or recipe.pair_heads
        )
        # A pair network is given its share of irrelevant samples. A head meets all, and weighs them down.
        weights = [1.0] * len(members)
        if self._pairs is not None:
            self._matrices = self._matrices[:, self._pairs[:, :, None], self._pairs[:, None, :]]
            weights = [member.irrelevant * 2 / max(classes - 2, 1) for member in members]
        # Shaped to broadcast over a member's logits.
        shape = (-1, 1, 1) if self._pairs is None else (-1, 1, 1, 1)
        self._irrelevant = as_floats(weights, device).view(shape)
        self._teacher = None if teacher_logits is None else as_floats(teacher_logits, device)
        self._classes = torch.tensor([member.classes for member in members]).to(device)
        self._distill = as_floats([member.distill for member in members], device)
        self._temperature = as_floats([member.temperature for member in members], device).view(shape)

    def __call__(self, outputs: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each member's summed loss, and what a mean divides it by."""
        logits, targets = self._logits(outputs), self._by_pair(batch.targets)
        loss, count = map(_per_member, self._objective(logits, targets, self._matrices[batch.members]))
        if not self._mixes:
            return loss, count
        own = targets.sum(-2, keepdim=True)
        present = batch.get_sample_mask()
        present = present[:, None] if self._pairs is None else present[:, None, None]
        irrelevant = (present - own) * self._irrelevant[batch.members]
        # The confusion objective counts classes, not samples. The added terms take its scale.
        samples = _per_member(own)
        unit = count.clamp(min=1) / samples.clamp(min=1)
        loss = loss - unit * _per_member(irrelevant * logits.log_softmax(-2).mean(-2, keepdim=True))
        if self._teacher is not None:
            taught = unit * _per_member((own + irrelevant) * self._taught(self._teacher, logits, batch))
            loss = torch.lerp(loss, taught, self._distill[batch.members])
        return loss, count + unit * _per_member(irrelevant)

    def differentiate(self, outputs: Tensor, batch: Batch) -> tuple[Tensor, Tensor | int, Tensor]:
        """Return what `differentiate_with_autograd` does; in closed form for unpadded cross-entropy."""
        if not self.is_plain_cross_entropy or batch.has_padding:
            return self.differentiate_with_autograd(outputs, batch)
        log_probabilities = outputs.detach().log_softmax(1)
        loss = (log_probabilities * batch.targets).sum((1, 2)).neg_()
        gradient = log_probabilities.exp_().sub_(batch.targets)
        count = outputs.shape[2]
        return loss, count, gradient.div_(count) if self._is_mean else gradient

    @torch.enable_grad()
    def differentiate_with_autograd(self, outputs: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Return each member's summed loss, its count, and the gradient of the sum or of the mean."""
        outputs = outputs.detach().requires_grad_()
        loss, count = self(outputs, batch)
        scale = count.clamp(min=1).reciprocal_() if self._is_mean else torch.ones_like(loss)
        return loss.detach(), count, torch.autograd.grad(loss, outputs, scale)[0]

    def measure(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Each member's summed cross-entropy, mistakes and samples, [3, members]."""
        logits, targets = self._logits(outputs), self._by_pair(batch.targets)
        loss, count = OBJECTIVES["cross-entropy"].loss(logits, targets, self._matrices[batch.members])
        right = targets.gather(-2, logits.max(-2, keepdim=True).indices).sum((-2, -1))
        return torch.stack([_per_member(each) for each in (loss, count - right, count)])

    def _taught(self, teacher: Tensor, logits: Tensor, batch: Batch) -> Tensor:
        """Each sample's cross-entropy against the teacher's softened view of the member's own classes."""
        rows = batch.samples.repeat_interleave(batch.group_size, 0)
        wanted = self._by_pair(teacher[rows[:, None, :], self._classes[batch.members, :, None]])
        temperature = self._temperature[batch.members]
        terms = (wanted / temperature).softmax(-2) * (logits / temperature).log_softmax(-2)
        # Softening shrinks the gradient by the temperature's square.
        return -terms.sum(-2, keepdim=True) * temperature**2

    def _logits(self, outputs: Tensor) -> Tensor:
        return outputs if self._pairs is None else torch.stack([outputs, torch.zeros_like(outputs)], 2)

    def _by_pair(self, by_class: Tensor) -> Tensor:
        return by_class if self._pairs is None else by_class[:, self._pairs]


def _per_member(values: Tensor) -> Tensor:
    return values if values.ndim == 1 else values.flatten(1).sum(1)
