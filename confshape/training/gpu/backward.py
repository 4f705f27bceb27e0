"""The fused backward pass, which also takes the optimiser's step: its buffers and its launches."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from triton import cdiv

from confshape.training.dropout import Dropout
from confshape.training.gpu import tiles, toeplitz
from confshape.training.gpu.forward import ForwardPass
from confshape.training.gpu.geometry import Geometry
from confshape.training.gpu.kernels.convolution import convolution_backward_kernel, update_convolutions_kernel
from confshape.training.gpu.kernels.dense import dense_backward_kernel
from confshape.training.gpu.launch import Launch


class OptimizerState(NamedTuple):
    """The arrays [members, parameters], which have equal strides, and one step's settings [members]."""

    weights: Tensor
    first_slot: Tensor
    second_slot: Tensor
    rates: Tensor
    step_numbers: Tensor
    decays: Tensor
    # They undo the scaling of the gradients, and divide them by the sample count for a mean.
    gradient_factors: Tensor


class PoolState(NamedTuple):
    """What the first dense layer needs to backpropagate through the pool; see `toeplitz.GradientTables`."""

    corners: Tensor
    window_rows: Tensor
    partial_sums: Tensor
    partial_sum_count: int


class BackwardPass:
    """The gradients of a forward pass's pre-activations, and the launches that update the weights."""

    def __init__(self, forward: ForwardPass, optimizer: str) -> None:
        self._forward = forward
        self._optimizer = optimizer
        self._convolutions = forward.geometry and _ConvolutionGradients(forward, forward.geometry)
        # One for each dense layer's outputs. The caller writes the last, that of the logits.
        self.gradients = [forward.allocate(layer.width) for layer in forward.dense_layers]

    def plan_launches(
        self, state: OptimizerState, dropouts: Mapping[str, Dropout], active_count: Tensor
    ) -> list[Launch]:
        forward = self._forward
        convolutions = self._convolutions
        layers = forward.architecture.layers
        input_dropouts = [None, *(dropouts.get(layer.name) for layer in layers[:-1])][-len(self.gradients) :]
        input_gradients = [convolutions.window_gradient if convolutions else None, *self.gradients]
        update_arguments = {"state": state, "OPTIMIZER": self._optimizer}
        launches = []
        for index, layer in reversed(list(enumerate(forward.dense_layers))):
            inputs = forward.activations[index]
            dropout = input_dropouts[index]
            pool = convolutions.pool if convolutions and index == 0 else None
            options = tiles.select_dense_backward_tiles(
                layer.inputs[0], layer.width, forward.sample_count, inputs.dtype, forward.limits
            )
            arguments = forward.get_dense_arguments(layer, inputs, active_count) | update_arguments | options
            arguments |= {
                "output_gradient": self.gradients[index],
                "input_gradient": input_gradients[index],
                "input_dropout_scale": dropout.scale if dropout else None,
                "pool": pool,
                "GEOMETRY": forward.geometry,
            }
            grid = cdiv(layer.inputs[0], options["INPUT_BLOCK"]) + 1, 1, len(forward.weights)
            launches.append(Launch(dense_backward_kernel, grid, arguments))
        if convolutions:
            launches += convolutions.plan_launches(update_arguments, active_count)
        return launches


class _ConvolutionGradients:
    def __init__(self, forward: ForwardPass, geometry: Geometry) -> None:
        assert forward.corners is not None
        self._forward = forward
        self._options = tiles.select_convolution_backward_tiles(
            geometry, forward.sample_count, forward.limits
        )
        blocks = self._options["HIDDEN_BLOCK"], self._options["WINDOW_BLOCK"]
        member_count = len(forward.weights)
        tile_count = len(toeplitz.find_nonzero_tiles(geometry, *blocks))
        strip_count = geometry.pooled_width * forward.sample_count // self._options["SAMPLE_BLOCK"]
        part_count = tiles.count_backward_parts(strip_count, tile_count * member_count, forward.limits)
        self._grid = tile_count, part_count, member_count
        self._tables = tables = toeplitz.create_gradient_tables(
            geometry, *blocks, part_count, forward.weights.device
        )
        partial_sums = forward.weights.new_empty(member_count, tables.partial_sum_count)
        self.pool = PoolState(forward.corners, tables.window_rows, partial_sums, tables.partial_sum_count)
        row_count = geometry.pooled_height * geometry.pooled_width * geometry.window_size
        # No kernel writes the rows of the channels that pad the window axis.
        self.window_gradient = forward.allocate(row_count, torch.float16).zero_()

    def plan_launches(self, update_arguments: Mapping[str, object], active_count: Tensor) -> list[Launch]:
        tables = self._tables
        backward_arguments = self._forward.get_convolution_arguments(active_count) | self._options
        backward_arguments |= {
            "window_gradient": self.window_gradient,
            "tile_starts": tables.tile_starts,
            "partial_sums": self.pool.partial_sums[:, tables.tile_offset :],
            "partial_sum_count": tables.partial_sum_count,
        }
        fold_arguments = {
            **update_arguments,
            "partial_sums": self.pool.partial_sums,
            "parameters": tables.parameters,
            "term_starts": tables.term_starts,
            "terms": tables.terms,
            "active_count": active_count,
            "partial_sum_count": tables.partial_sum_count,
            "ROW_STRIDE": self._forward.weights.stride(0),
            "PARAMETER_BLOCK": toeplitz.FOLD_PARAMETER_BLOCK,
            "TERM_BLOCK": toeplitz.FOLD_TERM_BLOCK,
        }
        fold_grid = len(tables.term_starts) - 1, 1, len(self._forward.weights)
        return [
            Launch(convolution_backward_kernel, self._grid, backward_arguments),
            Launch(update_convolutions_kernel, fold_grid, fold_arguments),
        ]
