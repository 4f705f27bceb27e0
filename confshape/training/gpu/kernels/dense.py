"""Dense layers. Products take the dtype of the layer's inputs: float16 after convolutions, else float32."""

import triton
import triton.language as tl

from confshape.training.gpu.kernels.convolution import NO_CORNER
from confshape.training.gpu.kernels.inputs import apply_dropout, apply_relu
from confshape.training.gpu.kernels.optimizers import update_parameters

# Three TF32 products on the tensor cores have float32's precision.
_PRECISION = tl.constexpr("tf32x3")


@triton.jit
def _load_tile(
    matrix: tl.tensor, row: tl.tensor, column: tl.tensor, row_count: tl.tensor, column_count: tl.tensor
) -> tl.tensor:
    """Load from a row-major matrix, with zeros outside it. `row` and `column` broadcast."""
    return tl.load(
        matrix + (row * column_count + column), (row < row_count) & (column < column_count), other=0.0
    )


@triton.jit(do_not_specialize=["group_size"])
def dense_forward_kernel(
    inputs: tl.tensor,
    weights: tl.tensor,
    outputs: tl.tensor,
    dropout: tl.tuple,
    active_count: tl.tensor,
    sample_count: tl.tensor,
    group_size: tl.tensor,
    INPUT_COUNT: tl.constexpr,
    OUTPUT_COUNT: tl.constexpr,
    ROW_STRIDE: tl.constexpr,
    OFFSET: tl.constexpr,
    HAS_RELU: tl.constexpr,
    INPUT_BLOCK: tl.constexpr,
    OUTPUT_BLOCK: tl.constexpr,
    SAMPLE_BLOCK: tl.constexpr,
) -> None:
    """Compute one tile of a layer's outputs. Its weight starts at `OFFSET`, and its bias follows."""
    member = tl.program_id(2).to(tl.int64)
    if member >= tl.load(active_count):
        return
    unit = tl.program_id(0) * OUTPUT_BLOCK + tl.arange(0, OUTPUT_BLOCK)[:, None]
    sample = tl.program_id(1) * SAMPLE_BLOCK + tl.arange(0, SAMPLE_BLOCK)[None, :]
    is_unit = unit < OUTPUT_COUNT
    weights += member * ROW_STRIDE + OFFSET
    inputs += member // group_size * INPUT_COUNT * sample_count
    total = tl.zeros((OUTPUT_BLOCK, SAMPLE_BLOCK), tl.float32)
    for start in range(0, INPUT_COUNT, INPUT_BLOCK):
        feature = start + tl.arange(0, INPUT_BLOCK)
        x = _load_tile(inputs, feature[:, None], sample, INPUT_COUNT, sample_count)
        weight = _load_tile(weights, unit, feature[None, :], OUTPUT_COUNT, INPUT_COUNT)
        total = tl.dot(weight.to(x.dtype), x, total, input_precision=_PRECISION)
    total += tl.load(weights + OUTPUT_COUNT * INPUT_COUNT + unit, is_unit, other=0.0)
    if HAS_RELU:
        total = apply_relu(total)
    if dropout is not None:
        total = apply_dropout(total, dropout, member, unit, is_unit, sample, sample_count, OUTPUT_COUNT)
    tl.store(outputs + member * OUTPUT_COUNT * sample_count + (unit * sample_count + sample), total, is_unit)


@triton.jit(do_not_specialize=["group_size"])
def dense_backward_kernel(
    inputs: tl.tensor,
    output_gradient: tl.tensor,
    input_gradient: tl.tensor,
    input_dropout_scale: tl.tensor,
    pool: tl.tuple,
    state: tl.tuple,
    active_count: tl.tensor,
    sample_count: tl.tensor,
    group_size: tl.tensor,
    INPUT_COUNT: tl.constexpr,
    OUTPUT_COUNT: tl.constexpr,
    ROW_STRIDE: tl.constexpr,
    OFFSET: tl.constexpr,
    GEOMETRY: tl.constexpr,
    OPTIMIZER: tl.constexpr,
    INPUT_BLOCK: tl.constexpr,
    OUTPUT_BLOCK: tl.constexpr,
    SAMPLE_BLOCK: tl.constexpr,
) -> None:
    """Backpropagate to one block of inputs, and update their weights. The last program updates the bias.

    Gradients are those of pre-activations. Where a pool precedes the layer, `pool` is its `PoolState`, and
    `input_gradient` is the window gradient of `convolution_backward_kernel`.
    """
    member = tl.program_id(2).to(tl.int64)
    if member >= tl.load(active_count):
        return
    DTYPE: tl.constexpr = inputs.dtype.element_ty
    weight_offset = member * ROW_STRIDE + OFFSET
    output_gradient += member * OUTPUT_COUNT * sample_count
    inputs += member // group_size * INPUT_COUNT * sample_count
    feature = tl.program_id(0) * INPUT_BLOCK + tl.arange(0, INPUT_BLOCK)
    is_feature = feature < INPUT_COUNT

    if tl.program_id(0) * INPUT_BLOCK >= INPUT_COUNT:
        for unit_start in range(0, OUTPUT_COUNT, OUTPUT_BLOCK):
            unit = unit_start + tl.arange(0, OUTPUT_BLOCK)
            bias_gradient = tl.zeros((OUTPUT_BLOCK,), tl.float32)
            for sample_start in range(0, sample_count, SAMPLE_BLOCK):
                sample = sample_start + tl.arange(0, SAMPLE_BLOCK)[None, :]
                bias_gradient += tl.sum(
                    _load_tile(output_gradient, unit[:, None], sample, OUTPUT_COUNT, sample_count), 1
                )
            bias_index = weight_offset + OUTPUT_COUNT * INPUT_COUNT + unit
            update_parameters(state, member, bias_index, unit < OUTPUT_COUNT, bias_gradient, OPTIMIZER)
        return

    if input_gradient is not None:
        feature_sums = tl.zeros((INPUT_BLOCK,), tl.float32)
        for sample_start in range(0, sample_count, SAMPLE_BLOCK):
            sample = sample_start + tl.arange(0, SAMPLE_BLOCK)[None, :]
            total = tl.zeros((INPUT_BLOCK, SAMPLE_BLOCK), tl.float32)
            for unit_start in range(0, OUTPUT_COUNT, OUTPUT_BLOCK):
                unit = unit_start + tl.arange(0, OUTPUT_BLOCK)
                weight = _load_tile(
                    state.weights + weight_offset, unit[None, :], feature[:, None], OUTPUT_COUNT, INPUT_COUNT
                )
                gradient = _load_tile(output_gradient, unit[:, None], sample, OUTPUT_COUNT, sample_count)
                total = tl.dot(weight.to(DTYPE), gradient.to(DTYPE), total, input_precision=_PRECISION)
            if input_dropout_scale is not None:
                total *= tl.load(input_dropout_scale + member)
            index = member * INPUT_COUNT * sample_count + (feature[:, None] * sample_count + sample)
            if pool is None:
                # An input is positive only if both its ReLU and its dropout passed it.
                is_active = _load_tile(inputs, feature[:, None], sample, INPUT_COUNT, sample_count) > 0
                tl.store(input_gradient + index, tl.where(is_active, total, 0.0), is_feature[:, None])
            else:
                winner = tl.load(pool.corners + index, is_feature[:, None], other=NO_CORNER)
                rounded = total.to(DTYPE)
                feature_sums += tl.sum(tl.where(winner != NO_CORNER, rounded.to(tl.float32), 0.0), 1)
                _store_window_gradient(
                    input_gradient, pool, member, feature, sample, sample_count, winner, rounded, GEOMETRY
                )
        if pool is not None:
            tl.store(pool.partial_sums + member * pool.partial_sum_count + feature, feature_sums, is_feature)

    for unit_start in range(0, OUTPUT_COUNT, OUTPUT_BLOCK):
        unit = unit_start + tl.arange(0, OUTPUT_BLOCK)
        weight_gradient = tl.zeros((OUTPUT_BLOCK, INPUT_BLOCK), tl.float32)
        for sample_start in range(0, sample_count, SAMPLE_BLOCK):
            sample_index = sample_start + tl.arange(0, SAMPLE_BLOCK)
            gradient = _load_tile(
                output_gradient, unit[:, None], sample_index[None, :], OUTPUT_COUNT, sample_count
            )
            x = _load_tile(inputs, feature[None, :], sample_index[:, None], INPUT_COUNT, sample_count)
            weight_gradient = tl.dot(gradient.to(DTYPE), x, weight_gradient, input_precision=_PRECISION)
        weight_index = weight_offset + (unit[:, None] * INPUT_COUNT + feature[None, :])
        is_weight = (unit[:, None] < OUTPUT_COUNT) & is_feature[None, :]
        update_parameters(state, member, weight_index, is_weight, weight_gradient, OPTIMIZER)


@triton.jit
def _store_window_gradient(
    window_gradient: tl.tensor,
    pool: tl.tuple,
    member: tl.tensor,
    feature: tl.tensor,
    sample: tl.tensor,
    sample_count: tl.tensor,
    winner: tl.tensor,
    gradient: tl.tensor,
    GEOMETRY: tl.constexpr,
) -> None:
    """Give each feature's gradient to the corner that won its pool, and zero to the other three."""
    is_feature = feature[:, None] < GEOMETRY.feature_count
    first_row = tl.load(pool.window_rows + feature[:, None], is_feature, other=0)
    window_gradient += (
        member * (GEOMETRY.pooled_height * GEOMETRY.pooled_width * GEOMETRY.window_size) * sample_count
    )
    for corner in tl.static_range(4):
        row = first_row + corner // 2 * (GEOMETRY.window_size // 2) + corner % 2
        tl.store(
            window_gradient + (row * sample_count + sample),
            tl.where(winner == corner, gradient, 0.0),
            is_feature,
        )
