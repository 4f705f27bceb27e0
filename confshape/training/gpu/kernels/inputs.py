"""Gathering a batch, and dropout."""

import triton
import triton.language as tl

# Bytes are divided by 256 for the convolutions, which is exact in float16. Conv1's weights make up for it.
PIXEL_CORRECTION = tl.constexpr(256 / 255)


@triton.jit(do_not_specialize=["group_size"])
def gather_inputs_kernel(
    x: tl.tensor,
    rows: tl.tensor,
    inputs: tl.tensor,
    active_count: tl.tensor,
    sample_count: tl.tensor,
    group_size: tl.tensor,
    FEATURE_COUNT: tl.constexpr,
    HAS_BIAS_ROW: tl.constexpr,
    SCALE: tl.constexpr,
    INPUT_BLOCK: tl.constexpr,
    SAMPLE_BLOCK: tl.constexpr,
) -> None:
    """inputs[group, feature, sample] = SCALE * x[rows[group, sample], feature]; a row of -1 gives zeros."""
    group = tl.program_id(2).to(tl.int64)
    if group * group_size >= tl.load(active_count):
        return
    feature = tl.program_id(0) * INPUT_BLOCK + tl.arange(0, INPUT_BLOCK)[:, None]
    sample = tl.program_id(1) * SAMPLE_BLOCK + tl.arange(0, SAMPLE_BLOCK)[None, :]
    row = tl.load(rows + group * sample_count + sample).to(tl.int64)
    values = tl.load(x + row * FEATURE_COUNT + feature, (feature < FEATURE_COUNT) & (row >= 0), other=0)
    values = tl.where(feature < FEATURE_COUNT, values.to(tl.float32) * SCALE, 1 / PIXEL_CORRECTION)
    inputs += group * (FEATURE_COUNT + HAS_BIAS_ROW) * sample_count
    tl.store(inputs + feature * sample_count + sample, values, feature < FEATURE_COUNT + HAS_BIAS_ROW)


@triton.jit
def apply_dropout(
    values: tl.tensor,
    dropout: tl.tuple,
    member: tl.tensor,
    unit: tl.tensor,
    is_valid_unit: tl.tensor,
    sample: tl.tensor,
    sample_count: tl.tensor,
    UNIT_COUNT: tl.constexpr,
) -> tl.tensor:
    """Apply the mask that `training.dropout` defines. `unit` and `sample` broadcast to `values`."""
    unit_keys = tl.load(dropout.unit_keys + member * UNIT_COUNT + unit, is_valid_unit, other=0)
    sample_keys = tl.load(dropout.sample_keys + member * sample_count + sample)
    is_kept = unit_keys * sample_keys >= tl.load(dropout.threshold + member)
    return values * tl.where(is_kept, tl.load(dropout.scale + member), 0.0)


@triton.jit
def apply_relu(values: tl.tensor) -> tl.tensor:
    """Like PyTorch's, this keeps NaN, so that a diverged member is noticed."""
    return tl.maximum(values, tl.zeros_like(values), propagate_nan=tl.PropagateNan.ALL)
