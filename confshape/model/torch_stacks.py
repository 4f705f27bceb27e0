"""The stacks that need PyTorch: built-in convolutional networks, and users' modules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import torch

from confshape.model.dense import DenseLayers
from confshape.training import inference
from confshape.training.architectures import Architecture
from confshape.training.families import Layer
from confshape.training.host import at_full_speed
from confshape.training.parameters import copy_rows_to_device, named_views, to_row
from confshape.training.sizing import is_thin
from confshape.training.tensors import as_tensor

_CPU = torch.device("cpu")


@dataclass(frozen=True, eq=False)
class ModuleStack:
    """A user's networks, which run one after another."""

    architecture: Architecture
    weights: Sequence[Mapping[str, np.ndarray]]

    def compute_logits(self, x: np.ndarray) -> np.ndarray:
        """Return float32 logits [networks, samples, outputs] for byte images or float32 rows `x`."""
        return inference.predict(self.architecture, self.weights, x)


class ConvolutionStack:
    """Built-in convolutional networks of one `architecture`, each with its own `weights`.

    The CPU kernel gives each SIMD lane a sample. A few samples would leave most lanes idle, so their images
    are cut into overlapping horizontal strips, and each lane gets a strip.
    """

    def __init__(self, architecture: Architecture, weights: Sequence[Mapping[str, np.ndarray]]) -> None:
        self._architecture = architecture
        self._weights = weights
        rows = np.stack([to_row(architecture, state_dict) for state_dict in weights])
        self._rows = copy_rows_to_device(rows, _CPU)
        self._parameters = named_views(architecture, self._rows)
        self._convolutions = tuple(layer for layer in architecture.layers if layer.convolves)
        # Zero padding would be added at the edges of each strip, and not only at those of the image.
        self._can_use_strips = is_thin(architecture) and not any(
            layer.padding for layer in self._convolutions
        )

    def compute_logits(self, x: np.ndarray) -> np.ndarray:
        """Return float32 logits [networks, samples, outputs] for images `x`."""
        self._architecture.check_samples(x.shape)
        if self._can_use_strips and x.dtype == np.uint8 and len(x):
            # Loading Numba takes time that wide networks need not spend.
            from confshape.training.kernel.lanes import LANES

            if (max_strip_count := LANES // len(x)) > 1:
                with at_full_speed():
                    return self._dense_layers.apply_layers(self._convolve_strips(x, max_strip_count)).mT
        return inference.predict_stacked(self._architecture, self._rows, as_tensor(x, _CPU), is_fused=False)

    @cached_property
    def _dense_layers(self) -> DenseLayers:
        return DenseLayers(self._architecture.layers[len(self._convolutions) :], self._weights)

    def _convolve_strips(self, x: np.ndarray, max_strip_count: int) -> np.ndarray:
        """Return the features [networks, features, samples], which equal those of the whole images."""
        from confshape.training.kernel.convolutions import thin_convolutions

        layers, row_indices = _plan_strips(self._convolutions, max_strip_count)
        strips = x.take(row_indices, axis=2, mode="clip").swapaxes(1, 2).reshape(-1, *layers[0].inputs)
        batch_rows = torch.arange(len(strips))[None]
        features = thin_convolutions(
            layers, self._parameters, as_tensor(strips, _CPU), batch_rows, {}
        ).numpy()
        channel_count, height, width = self._convolutions[-1].outputs
        by_strip = features.reshape(len(features), *layers[-1].outputs, len(x), len(row_indices))
        images = by_strip.transpose(0, 1, 5, 2, 3, 4).reshape(len(features), channel_count, -1, width, len(x))
        return images[:, :, :height].reshape(len(features), -1, len(x))


@cache
def _plan_strips(layers: tuple[Layer, ...], max_strip_count: int) -> tuple[tuple[Layer, ...], np.ndarray]:
    """Return unpadded `layers` resized to a strip, and the image rows of each strip, [strips, rows].

    The last strip may extend below the image. The outputs that depend on those rows must be discarded.
    """
    output_height = layers[-1].outputs[1]
    strip_height = -(-output_height // max_strip_count)
    first_rows = np.arange(0, output_height, strip_height)
    strip_layers = []
    for layer in reversed(layers):
        stride = 2 if layer.pool else 1
        first_rows *= stride
        strip_height = strip_height * stride + 2
        channel_count, _, width = layer.inputs
        strip_layers.append(replace(layer, inputs=(channel_count, strip_height, width)))
    return tuple(reversed(strip_layers)), first_rows[:, None] + np.arange(strip_height)
