"""The fused forward pass: its buffers and its launches."""

from collections.abc import Mapping
from itertools import accumulate
from math import prod

import torch
from torch import Tensor
from torch.nn import functional
from triton import cdiv

from confshape.training.architectures import Architecture
from confshape.training.dropout import Dropout
from confshape.training.families import Layer
from confshape.training.gpu import tiles
from confshape.training.gpu.geometry import find_geometry
from confshape.training.gpu.kernels.convolution import convolution_forward_kernel, expand_weights_kernel
from confshape.training.gpu.kernels.dense import dense_forward_kernel
from confshape.training.gpu.kernels.inputs import gather_inputs_kernel
from confshape.training.gpu.launch import Launch
from confshape.training.gpu.toeplitz import create_expansion_table

_EXPANSION_BLOCK = 512


class ForwardPass:
    """The activations of a stack for one batch, and the launches that fill them.

    Args:
        architecture: A network for which `has_fused_kernels` holds.
        weights: The stack's rows, [members, parameters].
        group_count: The number of distinct batches; equally many members read each.
        sample_count: The batch size after `tiles.pad_sample_count`.
        is_training: Whether the convolutions use float16 operands, and keep what the backward pass needs.
            Otherwise every product has float32's precision.
    """

    def __init__(
        self,
        architecture: Architecture,
        weights: Tensor,
        group_count: int,
        sample_count: int,
        is_training: bool,
    ) -> None:
        self.architecture = architecture
        self.weights = weights
        self.sample_count = sample_count
        self.group_size = len(weights) // group_count
        self.geometry = geometry = find_geometry(architecture)
        self.limits = tiles.get_device_limits(weights.device)
        self.dense_layers = [layer for layer in architecture.layers if not layer.convolves]
        sizes = [prod(shape) for shape in architecture.parameter_shapes.values()]
        self.offsets = dict(zip(architecture.parameter_shapes, accumulate(sizes, initial=0), strict=False))
        self._is_split = not is_training
        self.corners: Tensor | None = None
        if geometry is None:
            self.inputs = self.allocate(prod(architecture.shape), row_count=group_count)
            features = self.inputs
        else:
            self.inputs = self.allocate(geometry.pixel_count + 1, torch.float16, group_count)
            expanded_size = geometry.expanded_size * (1 + self._is_split)
            self.expanded = weights.new_empty(len(weights), expanded_size, dtype=torch.float16)
            features = self.allocate(geometry.feature_count, torch.float16 if is_training else torch.float32)
            if is_training:
                self.corners = self.allocate(geometry.feature_count, torch.int8)
        # The inputs of each dense layer, and then the logits.
        self.activations = [features, *(self.allocate(layer.width) for layer in self.dense_layers)]

    def allocate(self, unit_count: int, dtype: torch.dtype = torch.float32, row_count: int = 0) -> Tensor:
        """Return an uninitialised buffer [`row_count` or members, units, samples]."""
        return self.weights.new_empty(
            row_count or len(self.weights), unit_count, self.sample_count, dtype=dtype
        )

    def plan_launches(
        self, x: Tensor, rows: Tensor, dropouts: Mapping[str, Dropout], active_count: Tensor
    ) -> list[Launch]:
        """Return the launches for the samples `x[rows]`. `rows` is int32 [groups, samples]; -1 pads."""
        launches = [self._plan_gather(x, rows, active_count)]
        if self.geometry is not None:
            launches += self._plan_convolutions(dropouts.get(self.architecture.layers[1].name), active_count)
        for index, layer in enumerate(self.dense_layers):
            inputs, outputs = self.activations[index : index + 2]
            options = tiles.select_dense_forward_tiles(
                layer.inputs[0], layer.width, self.sample_count, inputs.dtype, self.limits
            )
            arguments = self.get_dense_arguments(layer, inputs, active_count) | {
                "weights": self.weights,
                "outputs": outputs,
                "dropout": dropouts.get(layer.name),
                "HAS_RELU": layer.relu,
            }
            grid = self._get_grid(cdiv(layer.width, options["OUTPUT_BLOCK"]), options, len(self.weights))
            launches.append(Launch(dense_forward_kernel, grid, arguments | options))
        return launches

    def get_dense_arguments(self, layer: Layer, inputs: Tensor, active_count: Tensor) -> dict[str, object]:
        """Return the arguments that a dense layer's forward and backward kernels share."""
        return {
            "inputs": inputs,
            "active_count": active_count,
            "sample_count": self.sample_count,
            "group_size": len(self.weights) // len(inputs),
            "INPUT_COUNT": layer.inputs[0],
            "OUTPUT_COUNT": layer.width,
            "ROW_STRIDE": self.weights.stride(0),
            "OFFSET": self.offsets[f"{layer.name}.weight"],
        }

    def get_convolution_arguments(self, active_count: Tensor) -> dict[str, object]:
        """Return the arguments that the convolutions' forward and backward kernels share."""
        return {
            "images": self.inputs,
            "expanded": self.expanded,
            "active_count": active_count,
            "sample_count": self.sample_count,
            "group_size": self.group_size,
            "GEOMETRY": self.geometry,
        }

    def _plan_gather(self, x: Tensor, rows: Tensor, active_count: Tensor) -> Launch:
        options = tiles.select_gather_tiles(self.sample_count)
        byte_scale = 1 / 255 if self.geometry is None else 1 / 256
        arguments = {
            "x": x,
            "rows": rows,
            "inputs": self.inputs,
            "active_count": active_count,
            "sample_count": self.sample_count,
            "group_size": self.group_size,
            "FEATURE_COUNT": prod(self.architecture.shape),
            "HAS_BIAS_ROW": int(self.geometry is not None),
            "SCALE": byte_scale if x.dtype == torch.uint8 else 1.0,
        }
        grid = self._get_grid(cdiv(self.inputs.shape[1], options["INPUT_BLOCK"]), options, len(self.inputs))
        return Launch(gather_inputs_kernel, grid, arguments | options)

    def _plan_convolutions(self, dropout: Dropout | None, active_count: Tensor) -> list[Launch]:
        geometry = self.geometry
        assert geometry is not None
        weight_arguments = {
            "weights": self.weights,
            "ROW_STRIDE": self.weights.stride(0),
            "IS_SPLIT": int(self._is_split),
        }
        expansion_arguments = weight_arguments | {
            "table": create_expansion_table(geometry, self.weights.device),
            "expanded": self.expanded,
            "active_count": active_count,
            "GEOMETRY": geometry,
            "CELL_BLOCK": _EXPANSION_BLOCK,
        }
        expansion_grid = cdiv(geometry.expanded_size, _EXPANSION_BLOCK), 1, len(self.weights)
        options = tiles.select_convolution_forward_tiles(
            geometry, self.sample_count, self._is_split, self.limits
        )
        arguments = self.get_convolution_arguments(active_count) | weight_arguments | options
        arguments |= {
            "features": self.activations[0],
            "corners": self.corners,
            "dropout": dropout,
            "BIAS_OFFSET": self.offsets[f"{self.architecture.layers[1].name}.bias"],
        }
        strip_count = geometry.pooled_width * cdiv(geometry.output_channels, options["CHANNEL_BLOCK"])
        return [
            Launch(expand_weights_kernel, expansion_grid, expansion_arguments),
            Launch(
                convolution_forward_kernel, self._get_grid(strip_count, options, len(self.weights)), arguments
            ),
        ]

    def _get_grid(self, block_count: int, options: tiles.Tiles, row_count: int) -> tuple[int, int, int]:
        return block_count, self.sample_count // options["SAMPLE_BLOCK"], row_count


def plan_scoring(
    architecture: Architecture, weights: Tensor, x: Tensor, rows: Tensor
) -> tuple[list[Launch], Tensor]:
    """Return launches, and the logits [members, outputs, samples] of `x[rows]` that they will write."""
    group_count, sample_count = rows.shape
    # Whole blocks of the largest size, so that one compilation serves any number of samples.
    padded_rows = functional.pad(
        rows.int(), (0, -sample_count % tiles.MAX_SAMPLE_BLOCK), value=-1
    ).contiguous()
    forward = ForwardPass(architecture, weights, group_count, padded_rows.shape[1], is_training=False)
    active_count = padded_rows.new_full((1,), len(weights))
    return forward.plan_launches(x, padded_rows, {}, active_count), forward.activations[-1][
        ..., :sample_count
    ]


def compute_fused_logits(architecture: Architecture, weights: Tensor, x: Tensor, rows: Tensor) -> Tensor:
    """Return the logits [members, outputs, samples] of `x[rows]`, in float32's precision, without dropout."""
    launches, logits = plan_scoring(architecture, weights, x, rows)
    with torch.cuda.device_of(weights):
        for launch in launches:
            launch()
    return logits
