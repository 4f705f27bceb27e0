"""A stack's weights as one matrix, with a row for each member, so that an optimiser step is a few calls."""

from collections.abc import Mapping
from math import prod, sqrt

import numpy as np
import torch
from torch import Tensor

from confshape.training.architectures import Architecture
from confshape.training.families import Shape
from confshape.training.streams import Purpose, create_generator


def initial_row(architecture: Architecture, seed: int) -> np.ndarray:
    """Glorot-uniform weights and zero biases, as Keras draws them; or all zeros, if the network starts so."""
    if architecture.family.starts_at_zero:
        return np.zeros(architecture.weights, np.float32)
    random, parts = create_generator(seed, Purpose.WEIGHTS), []
    for layer in architecture.layers:
        outputs, inputs, *window = layer.weight_shape
        bound = sqrt(6 / ((inputs + outputs) * prod(window)))
        parts += [random.uniform(-bound, bound, prod(layer.weight_shape)), np.zeros(outputs)]
    return np.concatenate(parts, dtype=np.float32)


def to_row(architecture: Architecture, weights: Mapping[str, np.ndarray]) -> np.ndarray:
    architecture.check_weights(weights)
    return np.concatenate([weights[name].ravel() for name in architecture.parameter_shapes], dtype=np.float32)


def copy_rows_to_device(rows: np.ndarray, device: torch.device) -> Tensor:
    """Each row starts at a multiple of 64 bytes, which lets the GPU kernels use vector loads."""
    row_count, length = rows.shape
    padding = -length % 16
    return torch.empty(row_count, length + padding, device=device)[:, :length].copy_(torch.from_numpy(rows))


def create_slot(weights: Tensor, value: float) -> Tensor:
    """Return an optimiser's array, with the shape and the strides of `weights`."""
    return weights.new_empty_strided(weights.shape, weights.stride()).fill_(value)


def named_views(architecture: Architecture, rows: Tensor) -> dict[str, Tensor]:
    return split_rows(architecture.parameter_shapes, rows)


def split_rows(shapes: Mapping[str, Shape], rows: Tensor) -> dict[str, Tensor]:
    """Each parameter, [..., *its shape], as a view of rows [..., weights]."""
    parts = rows.split([prod(shape) for shape in shapes.values()], -1)
    return {
        name: part.view(rows.shape[:-1] + shape)
        for (name, shape), part in zip(shapes.items(), parts, strict=True)
    }
