"""Index tables that expand convolution weights to Toeplitz matrices, and fold their gradients back.

A parameter's index is its position in a member's row: conv1's weight and bias, then conv2's.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from confshape.training.gpu.geometry import PATCH_PIXELS, Geometry, round_up_to_multiple

# The tile of `update_convolutions_kernel`.
FOLD_PARAMETER_BLOCK = 32
FOLD_TERM_BLOCK = 16


class GradientTables(NamedTuple):
    """Where the backward pass writes its partial sums, and how they add up to each parameter's gradient.

    A member's partial sums are one sum for each feature (conv2's bias), and from `tile_offset` on an array
    [parts, tiles, hidden block, patch size + window block].
    """

    # The hidden and window index at which each tile starts, [tiles, 2]. Tiles of zeros are left out.
    tile_starts: Tensor
    tile_offset: int
    partial_sum_count: int
    # For each feature, the row of the window gradient that holds its window's first corner.
    window_rows: Tensor
    # Blocks of parameters. Block b sums the rows of `terms` from `term_starts[b]` to `term_starts[b + 1]`.
    parameters: Tensor
    term_starts: Tensor
    terms: Tensor


@lru_cache(maxsize=16)
def create_expansion_table(geometry: Geometry, device: torch.device) -> Tensor:
    """Return each cell's parameter index, or -1 for a zero."""
    first, second = _index_matrices(geometry)
    return _to_int32_tensor(np.concatenate([first.ravel(), second.ravel()]), device)


def find_nonzero_tiles(geometry: Geometry, hidden_block: int, window_block: int) -> np.ndarray:
    """Return the starts [tiles, 2] of the tiles of conv2's matrix that hold a parameter."""
    second = _index_matrices(geometry)[1]
    tiles = second.reshape(len(second) // hidden_block, hidden_block, -1, window_block)
    return np.argwhere((tiles >= 0).any((1, 3))) * (hidden_block, window_block)


@lru_cache(maxsize=16)
def create_gradient_tables(
    geometry: Geometry, hidden_block: int, window_block: int, part_count: int, device: torch.device
) -> GradientTables:
    first, second = _index_matrices(geometry)
    tile_starts = find_nonzero_tiles(geometry, hidden_block, window_block)
    tiles = []
    for hidden_start, window_start in tile_starts:
        hidden = slice(hidden_start, hidden_start + hidden_block)
        tiles.append(np.hstack([first[hidden], second[hidden, window_start : window_start + window_block]]))
    shape = geometry.output_channels, geometry.pooled_height, geometry.pooled_width
    channel, row, column = np.indices(shape).reshape(3, -1)
    tile_offset = round_up_to_multiple(geometry.feature_count, 16)
    bias_cells = np.full(tile_offset, -1)
    bias_cells[: len(channel)] = second.max() + 1 + channel
    cell_parameters = np.concatenate([bias_cells, np.tile(np.ravel(tiles), part_count)])
    window_rows = (column * geometry.pooled_height + row) * geometry.window_size + 2 * channel
    tables = (_to_int32_tensor(table, device) for table in (window_rows, *_invert_cells(cell_parameters)))
    return GradientTables(_to_int32_tensor(tile_starts, device), tile_offset, len(cell_parameters), *tables)


@lru_cache(maxsize=16)
def _index_matrices(geometry: Geometry) -> tuple[np.ndarray, np.ndarray]:
    """Return both Toeplitz matrices with a parameter index in each cell, or -1."""
    first_shape = geometry.hidden_channels, geometry.input_channels, 3, 3
    second_shape = geometry.output_channels, geometry.hidden_channels, 3, 3
    bias_offset = np.prod(first_shape)
    padded_hidden_channels = geometry.hidden_size // 8

    first = np.full((geometry.hidden_size, geometry.patch_size), -1)
    row, column, *parameter = np.indices((2, 4, *first_shape))
    hidden_channel, input_channel, kernel_y, kernel_x = parameter
    hidden = (row * 4 + column) * padded_hidden_channels + hidden_channel
    patch = input_channel * PATCH_PIXELS + (row + kernel_y) * 6 + column + kernel_x
    first[hidden, patch] = np.ravel_multi_index(parameter, first_shape)
    first[hidden, geometry.bias_index] = bias_offset + hidden_channel

    second = np.full((geometry.hidden_size, 2 * geometry.window_size), -1)
    row, window_column, *parameter = np.indices((2, 2, *second_shape))
    output_channel, hidden_channel, kernel_y, kernel_x = parameter
    hidden = (row * 4 + window_column + kernel_x) * padded_hidden_channels + hidden_channel
    # The two windows have four rows, of which the third is level with the first hidden row.
    window = (row - kernel_y + 2) * (geometry.window_size // 2) + 2 * output_channel + window_column
    second_offset = bias_offset + geometry.hidden_channels
    second[hidden, window] = second_offset + np.ravel_multi_index(parameter, second_shape)
    return first, second


def _invert_cells(cell_parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `parameters`, `term_starts` and `terms` of `GradientTables`. Padding is -1."""
    cells = np.flatnonzero(cell_parameters >= 0)
    cells = cells[np.argsort(cell_parameters[cells], kind="stable")]
    cell_owners = cell_parameters[cells]
    term_counts = np.bincount(cell_owners)
    first_terms = term_counts.cumsum() - term_counts
    # A block's parameters have similar numbers of terms, which lie close together in memory.
    order = np.lexsort((cells[first_terms], -term_counts))
    block_lengths = term_counts[order[::FOLD_PARAMETER_BLOCK]]
    term_starts = np.append(0, np.cumsum(block_lengths + -block_lengths % FOLD_TERM_BLOCK))
    block, lane = np.divmod(np.argsort(order)[cell_owners], FOLD_PARAMETER_BLOCK)
    terms = np.full((term_starts[-1], FOLD_PARAMETER_BLOCK), -1)
    terms[term_starts[block] + np.arange(len(cells)) - first_terms[cell_owners], lane] = cells
    parameters = np.pad(order, (0, -len(order) % FOLD_PARAMETER_BLOCK), constant_values=-1)
    return parameters, term_starts, terms


def _to_int32_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(array, np.int32)).to(device)
