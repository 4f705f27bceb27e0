"""Two convolutions with ReLU, a pool and dropout, as the matrix products that `gpu.geometry` describes."""

# Triton unrolls loops at compile time, in which a tuple may grow.
# mypy: disable-error-code="assignment"

import triton
import triton.language as tl

from confshape.training.gpu.geometry import PATCH_PIXELS
from confshape.training.gpu.kernels.inputs import PIXEL_CORRECTION, apply_dropout, apply_relu
from confshape.training.gpu.kernels.optimizers import update_parameters

_PATCH_PIXELS = tl.constexpr(PATCH_PIXELS)
# In place of the corner that won the pool: the output is zero, and passes no gradient.
NO_CORNER = tl.constexpr(4)


@triton.jit
def expand_weights_kernel(
    weights: tl.tensor,
    table: tl.tensor,
    expanded: tl.tensor,
    active_count: tl.tensor,
    GEOMETRY: tl.constexpr,
    ROW_STRIDE: tl.constexpr,
    IS_SPLIT: tl.constexpr,
    CELL_BLOCK: tl.constexpr,
) -> None:
    """Write the Toeplitz matrices in float16, followed by their rounding errors if `IS_SPLIT`."""
    member = tl.program_id(2).to(tl.int64)
    if member >= tl.load(active_count):
        return
    cell = tl.program_id(0) * CELL_BLOCK + tl.arange(0, CELL_BLOCK)
    mask = cell < GEOMETRY.expanded_size
    parameter = tl.load(table + cell, mask, other=-1)
    values = tl.load(weights + member * ROW_STRIDE + parameter, parameter >= 0, other=0.0)
    values = tl.where(cell < GEOMETRY.hidden_size * GEOMETRY.patch_size, values * PIXEL_CORRECTION, values)
    expanded += member * GEOMETRY.expanded_size * (1 + IS_SPLIT)
    rounded = values.to(tl.float16)
    tl.store(expanded + cell, rounded, mask)
    if IS_SPLIT:
        tl.store(expanded + GEOMETRY.expanded_size + cell, values - rounded.to(tl.float32), mask)


@triton.jit
def _find_patch_pixels(
    patch: tl.tensor, row: tl.tensor, column: tl.tensor, GEOMETRY: tl.constexpr
) -> tl.tensor:
    """Return the row of the gathered images that holds each cell of a patch."""
    image_row = patch // _PATCH_PIXELS * GEOMETRY.image_height + patch % _PATCH_PIXELS // 6
    pixel = image_row * GEOMETRY.image_width + patch % 6 + 2 * (row * GEOMETRY.image_width + column)
    return tl.where(patch < GEOMETRY.bias_index, pixel, GEOMETRY.pixel_count)


@triton.jit
def _load_matrix(pointers: tl.tensor, GEOMETRY: tl.constexpr, IS_SPLIT: tl.constexpr) -> tl.tuple:
    parts = (tl.load(pointers),)
    if IS_SPLIT:
        parts = (parts[0], tl.load(pointers + GEOMETRY.expanded_size))
    return parts


@triton.jit
def _multiply_parts(left: tl.tuple, right: tl.tuple, total: tl.tensor) -> tl.tensor:
    """Add the product of two matrices, each given as its float16 value and perhaps its rounding error."""
    if len(left) > 1:
        total = tl.dot(left[1], right[0], total)
    if len(right) > 1:
        total = tl.dot(left[0], right[1], total)
    return tl.dot(left[0], right[0], total)


@triton.jit(do_not_specialize=["group_size"])
def convolution_forward_kernel(
    images: tl.tensor,
    expanded: tl.tensor,
    weights: tl.tensor,
    features: tl.tensor,
    corners: tl.tensor,
    dropout: tl.tuple,
    active_count: tl.tensor,
    sample_count: tl.tensor,
    group_size: tl.tensor,
    GEOMETRY: tl.constexpr,
    ROW_STRIDE: tl.constexpr,
    BIAS_OFFSET: tl.constexpr,
    IS_SPLIT: tl.constexpr,
    CHANNEL_BLOCK: tl.constexpr,
    HIDDEN_BLOCK: tl.constexpr,
    SAMPLE_BLOCK: tl.constexpr,
) -> None:
    """Compute one strip of features, and the corner that won each pool unless `corners` is None.

    With `IS_SPLIT`, each operand is the sum of two float16 values, which gives float32's precision.
    """
    member = tl.program_id(2).to(tl.int64)
    if member >= tl.load(active_count):
        return
    column = tl.program_id(0) % GEOMETRY.pooled_width
    first_channel = tl.program_id(0) // GEOMETRY.pooled_width * CHANNEL_BLOCK
    sample = tl.program_id(1) * SAMPLE_BLOCK + tl.arange(0, SAMPLE_BLOCK)[:, None]
    patch = tl.arange(0, GEOMETRY.patch_size)
    channel = first_channel + tl.arange(0, CHANNEL_BLOCK)[None, :]
    is_channel = channel < GEOMETRY.output_channels
    window = tl.arange(0, 8 * CHANNEL_BLOCK)[None, :]
    window = window // (2 * CHANNEL_BLOCK) * (GEOMETRY.window_size // 2) + window % (2 * CHANNEL_BLOCK)

    first_matrix = expanded + member * GEOMETRY.expanded_size * (1 + IS_SPLIT)
    second_matrix = first_matrix + GEOMETRY.hidden_size * GEOMETRY.patch_size + 2 * first_channel
    blocks = ()
    for block in tl.static_range(GEOMETRY.hidden_size // HIDDEN_BLOCK):
        hidden_index = block * HIDDEN_BLOCK + tl.arange(0, HIDDEN_BLOCK)
        to_hidden = first_matrix + hidden_index[None, :] * GEOMETRY.patch_size + patch[:, None]
        to_windows = second_matrix + hidden_index[:, None] * (2 * GEOMETRY.window_size) + window
        matrices = _load_matrix(to_hidden, GEOMETRY, IS_SPLIT), _load_matrix(to_windows, GEOMETRY, IS_SPLIT)
        blocks = blocks + (matrices,)  # noqa: RUF005
    bias = tl.load(weights + member * ROW_STRIDE + BIAS_OFFSET + channel, is_channel, other=0.0)

    images += member // group_size * (GEOMETRY.pixel_count + 1) * sample_count
    member_offset = member * GEOMETRY.feature_count * sample_count
    lower = tl.zeros((SAMPLE_BLOCK, 4 * CHANNEL_BLOCK), tl.float32)
    for row in range(GEOMETRY.pooled_height + 1):
        pixel = _find_patch_pixels(patch[None, :], row, column, GEOMETRY)
        pixels = tl.load(
            images + (pixel * sample_count + sample), patch[None, :] <= GEOMETRY.bias_index, other=0.0
        )
        # What was the lower window of the previous step is the upper one of this step. One product serves
        # both: with two, ptxas serialises all of Hopper's asynchronous products.
        windows = tl.reshape(
            tl.permute(tl.join(lower, tl.zeros_like(lower)), (0, 2, 1)), (SAMPLE_BLOCK, 8 * CHANNEL_BLOCK)
        )
        for block in tl.static_range(GEOMETRY.hidden_size // HIDDEN_BLOCK):
            hidden = tl.zeros((SAMPLE_BLOCK, HIDDEN_BLOCK), tl.float32)
            hidden = _multiply_parts((pixels,), blocks[block][0], hidden)
            parts = (apply_relu(hidden.to(tl.float16)),)
            if IS_SPLIT:
                parts = (parts[0], (apply_relu(hidden) - parts[0].to(tl.float32)).to(tl.float16))
            windows = _multiply_parts(parts, blocks[block][1], windows)
        upper, lower = tl.split(
            tl.permute(tl.reshape(windows, (SAMPLE_BLOCK, 2, 4 * CHANNEL_BLOCK)), (0, 2, 1))
        )

        if corners is not None:
            # The two lowest mantissa bits carry the corner through the maximum.
            position = tl.arange(0, 4 * CHANNEL_BLOCK)[None, :]
            corner = position // (2 * CHANNEL_BLOCK) * 2 + position % 2
            upper = ((upper.to(tl.int32, bitcast=True) & -4) | (3 - corner)).to(tl.float32, bitcast=True)
        maximum = tl.max(tl.max(tl.reshape(upper, (SAMPLE_BLOCK, 2, CHANNEL_BLOCK, 2)), 3), 1)
        values = apply_relu(maximum + bias)
        feature = (channel * GEOMETRY.pooled_height + row - 1) * GEOMETRY.pooled_width + column
        mask = is_channel & (row > 0)
        if dropout is not None:
            values = apply_dropout(
                values, dropout, member, feature, mask, sample, sample_count, GEOMETRY.feature_count
            )
        index = feature * sample_count + sample
        tl.store(features + member_offset + index, values, mask)
        if corners is not None:
            winner = tl.where(values > 0, 3 - (maximum.to(tl.int32, bitcast=True) & 3), NO_CORNER)
            tl.store(corners + member_offset + index, winner, mask)


@triton.jit(do_not_specialize=["group_size"])
def convolution_backward_kernel(
    images: tl.tensor,
    expanded: tl.tensor,
    window_gradient: tl.tensor,
    tile_starts: tl.tensor,
    partial_sums: tl.tensor,
    active_count: tl.tensor,
    partial_sum_count: tl.tensor,
    sample_count: tl.tensor,
    group_size: tl.tensor,
    GEOMETRY: tl.constexpr,
    HIDDEN_BLOCK: tl.constexpr,
    WINDOW_BLOCK: tl.constexpr,
    SAMPLE_BLOCK: tl.constexpr,
) -> None:
    """Sum the gradients of one tile of both Toeplitz matrices over one part of the strips.

    `window_gradient` is [members, pooled width, pooled height, window, samples]. The hidden layer is
    recomputed, which is faster than reading it.
    """
    member = tl.program_id(2).to(tl.int64)
    if member >= tl.load(active_count):
        return
    tile = tl.program_id(0)
    part = tl.program_id(1)
    hidden_index = tl.load(tile_starts + 2 * tile) + tl.arange(0, HIDDEN_BLOCK)[:, None]
    window = tl.multiple_of(tl.load(tile_starts + 2 * tile + 1), WINDOW_BLOCK) + tl.arange(0, WINDOW_BLOCK)
    patch = tl.arange(0, GEOMETRY.patch_size)
    expanded += member * GEOMETRY.expanded_size
    to_hidden = tl.load(expanded + hidden_index * GEOMETRY.patch_size + patch[None, :])
    expanded += GEOMETRY.hidden_size * GEOMETRY.patch_size
    to_window = tl.load(expanded + hidden_index * (2 * GEOMETRY.window_size) + window[None, :])

    STRIP_SIZE: tl.constexpr = GEOMETRY.pooled_height * GEOMETRY.window_size
    images += member // group_size * (GEOMETRY.pixel_count + 1) * sample_count
    window_gradient += member * GEOMETRY.pooled_width * STRIP_SIZE * sample_count
    first_sum = tl.zeros(to_hidden.shape, tl.float32)
    second_sum = tl.zeros((HIDDEN_BLOCK, WINDOW_BLOCK), tl.float32)
    strip_count = tl.cdiv(GEOMETRY.pooled_width * (sample_count // SAMPLE_BLOCK) - part, tl.num_programs(1))
    # One flat loop, so that the loads of a strip overlap the products of the one before.
    for step in range(strip_count * (GEOMETRY.pooled_height + 1)):
        row = step % (GEOMETRY.pooled_height + 1)
        strip = part + step // (GEOMETRY.pooled_height + 1) * tl.num_programs(1)
        column = strip % GEOMETRY.pooled_width
        sample = strip // GEOMETRY.pooled_width * SAMPLE_BLOCK + tl.arange(0, SAMPLE_BLOCK)[None, :]
        pixel = _find_patch_pixels(patch[:, None], row, column, GEOMETRY)
        pixels = tl.load(
            images + (pixel * sample_count + sample), patch[:, None] <= GEOMETRY.bias_index, other=0.0
        )
        strip_row = (row - 1) * GEOMETRY.window_size + window[:, None]
        gradient = tl.load(
            window_gradient + ((column * STRIP_SIZE + strip_row) * sample_count + sample),
            (strip_row >= 0) & (strip_row < STRIP_SIZE),
            other=0.0,
        )
        hidden = tl.maximum(tl.dot(to_hidden, pixels), 0.0)
        hidden_gradient = tl.where(hidden > 0, tl.dot(to_window, gradient), 0.0)
        second_sum = tl.dot(hidden.to(tl.float16), tl.trans(gradient), second_sum)
        first_sum = tl.dot(hidden_gradient.to(tl.float16), tl.trans(pixels), first_sum)

    tile_row = (part * tl.num_programs(0) + tile) * HIDDEN_BLOCK + tl.arange(0, HIDDEN_BLOCK)[:, None]
    sums = partial_sums + member * partial_sum_count + tile_row * (GEOMETRY.patch_size + WINDOW_BLOCK)
    tl.store(sums + patch[None, :], first_sum * PIXEL_CORRECTION)
    tl.store(sums + GEOMETRY.patch_size + tl.arange(0, WINDOW_BLOCK)[None, :], second_sum)


@triton.jit
def update_convolutions_kernel(
    partial_sums: tl.tensor,
    parameters: tl.tensor,
    term_starts: tl.tensor,
    terms: tl.tensor,
    state: tl.tuple,
    active_count: tl.tensor,
    partial_sum_count: tl.tensor,
    ROW_STRIDE: tl.constexpr,
    OPTIMIZER: tl.constexpr,
    PARAMETER_BLOCK: tl.constexpr,
    TERM_BLOCK: tl.constexpr,
) -> None:
    """Fold the partial sums into gradients, as `GradientTables` describes, and take the optimiser's step."""
    member = tl.program_id(2).to(tl.int64)
    if member >= tl.load(active_count):
        return
    block = tl.program_id(0)
    lane = tl.arange(0, PARAMETER_BLOCK)
    total = tl.zeros((TERM_BLOCK, PARAMETER_BLOCK), tl.float32)
    for start in range(tl.load(term_starts + block), tl.load(term_starts + block + 1), TERM_BLOCK):
        cell = tl.load(terms + (start + tl.arange(0, TERM_BLOCK)[:, None]) * PARAMETER_BLOCK + lane[None, :])
        total += tl.load(partial_sums + member * partial_sum_count + cell, cell >= 0, other=0.0)
    parameter = tl.load(parameters + block * PARAMETER_BLOCK + lane)
    update_parameters(
        state, member, member * ROW_STRIDE + parameter, parameter >= 0, tl.sum(total, 0), OPTIMIZER
    )
