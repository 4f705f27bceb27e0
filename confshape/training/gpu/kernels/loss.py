"""The loss's gradient, and its scaling into the range of float16."""

import triton
import triton.language as tl

# Each member's largest logit gradient is scaled to this. It leaves float16 a factor of 16,000 for the
# layers' gain, and 65,000 down to its smallest normal number.
_LARGEST_GRADIENT = tl.constexpr(4.0)


@triton.jit(do_not_specialize=["group_size"])
def cross_entropy_kernel(
    logits: tl.tensor,
    output_indices: tl.tensor,
    gradient: tl.tensor,
    losses: tl.tensor,
    counts: tl.tensor,
    active_count: tl.tensor,
    sample_count: tl.tensor,
    group_size: tl.tensor,
    OUTPUT_COUNT: tl.constexpr,
    OUTPUT_BLOCK: tl.constexpr,
    SAMPLE_BLOCK: tl.constexpr,
) -> None:
    """Write a member's summed loss, its gradient and its sample count. A negative output index is padding."""
    member = tl.program_id(2).to(tl.int64)
    if member >= tl.load(active_count):
        return
    unit = tl.arange(0, OUTPUT_BLOCK)[:, None]
    loss_sums = tl.zeros((OUTPUT_BLOCK, SAMPLE_BLOCK), tl.float32)
    count_sums = tl.zeros((OUTPUT_BLOCK, SAMPLE_BLOCK), tl.float32)
    for start in range(0, sample_count, SAMPLE_BLOCK):
        sample = start + tl.arange(0, SAMPLE_BLOCK)[None, :]
        index = (member * OUTPUT_COUNT + unit) * sample_count + sample
        target = tl.load(output_indices + member // group_size * sample_count + sample)
        shifted = tl.load(logits + index, unit < OUTPUT_COUNT, other=float("-inf"))
        shifted -= tl.max(shifted, 0, keep_dims=True)
        exponentials = tl.exp(shifted)
        total = tl.sum(exponentials, 0, keep_dims=True)
        one_hot = (unit == target).to(tl.float32)
        loss_sums += tl.where(unit == target, tl.log(total) - shifted, 0.0)
        count_sums += one_hot
        tl.store(
            gradient + index, tl.where(target >= 0, exponentials / total - one_hot, 0.0), unit < OUTPUT_COUNT
        )
    tl.store(losses + member, tl.sum(loss_sums))
    tl.store(counts + member, tl.sum(count_sums))


@triton.jit
def scale_gradient_kernel(
    gradient: tl.tensor,
    scaled_gradient: tl.tensor,
    losses: tl.tensor,
    counts: tl.tensor,
    loss_totals: tl.tensor,
    count_totals: tl.tensor,
    gradient_factors: tl.tensor,
    active_count: tl.tensor,
    cell_count: tl.tensor,
    DIVIDES_BY_COUNT: tl.constexpr,
    CELL_BLOCK: tl.constexpr,
) -> None:
    """Scale a member's logit gradient, write the factor that undoes it, and add up the epoch's loss."""
    member = tl.program_id(2).to(tl.int64)
    if member >= tl.load(active_count):
        return
    gradient += member * cell_count
    magnitudes = tl.full((CELL_BLOCK,), 1e-20, tl.float32)
    for start in range(0, cell_count, CELL_BLOCK):
        cell = start + tl.arange(0, CELL_BLOCK)
        magnitudes = tl.maximum(magnitudes, tl.abs(tl.load(gradient + cell, cell < cell_count, other=0.0)))
    factor = tl.max(magnitudes) / _LARGEST_GRADIENT
    for start in range(0, cell_count, CELL_BLOCK):
        cell = start + tl.arange(0, CELL_BLOCK)
        values = tl.load(gradient + cell, cell < cell_count, other=0.0)
        tl.store(scaled_gradient + member * cell_count + cell, values / factor, cell < cell_count)
    count = tl.load(counts + member)
    if DIVIDES_BY_COUNT:
        factor /= tl.maximum(count, 1.0)
    tl.store(gradient_factors + member, factor)
    tl.store(loss_totals + member, tl.load(loss_totals + member) + tl.load(losses + member))
    tl.store(count_totals + member, tl.load(count_totals + member) + count)
