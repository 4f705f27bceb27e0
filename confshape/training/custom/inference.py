"""Predictions of a user's trained networks."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from confshape.training.architectures import Architecture
from confshape.training.custom.factory import load_state
from confshape.training.custom.randomness import borrowed, reseed
from confshape.training.sizing import samples_at_once
from confshape.training.tensors import gather


@torch.no_grad()
def predict_into(
    logits: Tensor, architecture: Architecture, weights: Sequence[Mapping[str, np.ndarray]], x: Tensor
) -> None:
    """One network at a time: batches this large leave little for stacking to save."""
    module = architecture.factory.build(0).to(x.device)
    size, rows = samples_at_once(architecture, 1, x.device.type), torch.arange(len(x), device=x.device)
    with borrowed(x.device):
        for own, arrays in zip(logits, weights, strict=True):
            architecture.check_weights(arrays)
            load_state(module, arrays)
            # Some modules fold their weights when the mode changes.
            module.train().eval()
            # Some draw random numbers even when they only predict.
            reseed(0, x.device)
            for start in range(0, len(x), size):
                own[start : start + size] = module(gather(x, rows[start : start + size]))
