"""Networks of one architecture, with their weights stacked once for all of a model's predictions."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from confshape.model.dense import DenseLayers
from confshape.training.architectures import Architecture

Weights = Sequence[Mapping[str, np.ndarray]]


class NetworkStack(Protocol):
    def compute_logits(self, x: np.ndarray) -> np.ndarray:
        """Return float32 logits [networks, samples, outputs] for byte images or float32 rows `x`."""


def create_stack(architecture: Architecture, weights: Weights) -> NetworkStack:
    """Stack networks for prediction on the CPU. Only convolutions and users' modules import PyTorch.

    Args:
        architecture: The shape that all networks have.
        weights: Each network's `state_dict`.

    Returns:
        The fastest implementation for `architecture`.
    """
    if not architecture.code and not architecture.layers[0].convolves:
        return DenseLayers(architecture.layers, weights)
    from confshape.model.torch_stacks import ConvolutionStack, ModuleStack

    return (ModuleStack if architecture.code else ConvolutionStack)(architecture, weights)
