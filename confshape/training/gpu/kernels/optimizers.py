"""The rules of `training.optimizers`, applied by the kernel that has just computed a gradient."""

import math

import triton
import triton.language as tl

from confshape.training import optimizers

_ADADELTA_RHO = tl.constexpr(optimizers.ADADELTA_RHO)
_ADADELTA_EPS = tl.constexpr(optimizers.ADADELTA_EPS)
_SGD_MOMENTUM = tl.constexpr(optimizers.SGD_MOMENTUM)
_ADAM_BETA_1 = tl.constexpr(optimizers.ADAM_BETAS[0])
_ADAM_BETA_2 = tl.constexpr(optimizers.ADAM_BETAS[1])
_ADAM_LOG_BETA_1 = tl.constexpr(math.log(optimizers.ADAM_BETAS[0]))
_ADAM_LOG_BETA_2 = tl.constexpr(math.log(optimizers.ADAM_BETAS[1]))
_ADAM_EPS = tl.constexpr(optimizers.ADAM_EPS)


@triton.jit
def update_parameters(
    state: tl.tuple,
    member: tl.tensor,
    index: tl.tensor,
    mask: tl.tensor,
    gradient: tl.tensor,
    OPTIMIZER: tl.constexpr,
) -> None:
    """Take one step for the cells `index` of the stack's arrays. `state` is an `OptimizerState`."""
    HAS_SECOND_SLOT: tl.constexpr = OPTIMIZER == "adadelta" or OPTIMIZER == "adamw"
    weights = tl.load(state.weights + index, mask, other=0.0)
    first = tl.load(state.first_slot + index, mask, other=0.0)
    if HAS_SECOND_SLOT:
        second = tl.load(state.second_slot + index, mask, other=0.0)
    rate = tl.load(state.rates + member)
    decay = tl.load(state.decays + member)
    gradient *= tl.load(state.gradient_factors + member)
    if OPTIMIZER == "adamw":
        weights *= 1 - rate * decay
    else:
        gradient += decay * weights

    if OPTIMIZER == "adadelta":
        first = _ADADELTA_RHO * first + (1 - _ADADELTA_RHO) * gradient * gradient
        direction = gradient * tl.rsqrt((first + _ADADELTA_EPS) / (second + _ADADELTA_EPS))
        second = _ADADELTA_RHO * second + (1 - _ADADELTA_RHO) * direction * direction
    elif OPTIMIZER == "adagrad":
        first += gradient * gradient
        direction = gradient * tl.rsqrt(first + 1e-30)
    elif OPTIMIZER == "sgd":
        first = _SGD_MOMENTUM * first + gradient
        direction = first
    else:
        tl.static_assert(OPTIMIZER == "adamw", "OPTIMIZER has no fused update rule")
        step_number = tl.load(state.step_numbers + member)
        first += (1 - _ADAM_BETA_1) * (gradient - first)
        second = _ADAM_BETA_2 * second + (1 - _ADAM_BETA_2) * gradient * gradient
        deviation = tl.sqrt(second / _compute_one_minus_exp(step_number * _ADAM_LOG_BETA_2)) + _ADAM_EPS
        direction = first / (deviation * _compute_one_minus_exp(step_number * _ADAM_LOG_BETA_1))

    # Several threads hold each cell of a small tile, and all must have read it before one writes it.
    tl.debug_barrier()
    tl.store(state.weights + index, weights - rate * direction, mask)
    tl.store(state.first_slot + index, first, mask)
    if HAS_SECOND_SLOT:
        tl.store(state.second_slot + index, second, mask)


@triton.jit
def _compute_one_minus_exp(x: tl.tensor) -> tl.tensor:
    """For x <= 0. Near 0 the subtraction would lose four digits, so a Taylor series replaces it."""
    return tl.where(x > -0.03, -x * (1 + x * (0.5 + x / 6)), 1 - tl.exp(x))
