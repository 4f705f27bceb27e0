"""The pairwise paper's network in JAX: `vmap` over the networks, and `scan` over the steps."""

from collections.abc import Callable
from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.gpu.steps import BATCH_SIZE, Workload

STEP_COUNT = 16
ROW_COUNT = 60_000
Weights = list[tuple[jax.Array, jax.Array]]


def convolve_with_cudnn(x: jax.Array, weight: jax.Array) -> jax.Array:
    return jax.lax.conv_general_dilated(
        x, weight, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def convolve_by_shifts(x: jax.Array, weight: jax.Array) -> jax.Array:
    """XLA fuses these multiply-adds, which avoids cuDNN's grouped convolution of thin layers."""
    height = x.shape[1] - 2
    width = x.shape[2] - 2
    taps = product(range(3), range(3), range(x.shape[3]))
    return sum(
        x[:, i : i + height, j : j + width, channel, None] * weight[i, j, channel] for i, j, channel in taps
    )


def compute_loss(
    convolve: Callable[..., jax.Array], weights: Weights, images: jax.Array, labels: jax.Array
) -> jax.Array:
    # bfloat16 pays only where the channels fill the tensor cores.
    dtype = jnp.bfloat16 if len(weights[0][1]) >= 8 else jnp.float32
    first, second, hidden, output = jax.tree.map(lambda weight: weight.astype(dtype), weights)
    x = jax.nn.relu(convolve(images.astype(dtype) / 255, first[0]) + first[1])
    x = convolve(x, second[0]) + second[1]
    count, height, width, channels = x.shape
    x = jax.nn.relu(x.reshape(count, height // 2, 2, width // 2, 2, channels).max((2, 4))).reshape(count, -1)
    logits = (jax.nn.relu(x @ hidden[0] + hidden[1]) @ output[0] + output[1]).astype(jnp.float32)
    return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, logits.shape[1])).sum(1).mean()


def prepare_scan(workload: Workload, uses_shifts: bool) -> tuple[Callable[[], object], int]:
    compute_gradients = jax.grad(
        partial(compute_loss, convolve_by_shifts if uses_shifts else convolve_with_cudnn)
    )

    @jax.jit
    def train_steps(state: tuple, x: jax.Array, y: jax.Array, batches: jax.Array) -> tuple:
        def take_step(state: tuple, rows: jax.Array) -> tuple:
            weights, squares, moves = state
            gradients = compute_gradients(weights, x[rows], y[rows])
            squares = jax.tree.map(lambda s, g: 0.95 * s + 0.05 * g * g, squares, gradients)
            steps = jax.tree.map(
                lambda g, s, m: g * jnp.sqrt((m + 1e-7) / (s + 1e-7)), gradients, squares, moves
            )
            moves = jax.tree.map(lambda m, d: 0.95 * m + 0.05 * d * d, moves, steps)
            return jax.tree.map(jnp.subtract, weights, steps), squares, moves

        return jax.lax.scan(lambda state, rows: (jax.vmap(take_step)(state, rows), None), state, batches)[0]

    generator = np.random.default_rng(0)
    count = workload.member_count
    weights = [
        (
            0.05 * generator.standard_normal((count, *layer.weight_shape[::-1]), np.float32),
            np.zeros((count, layer.width), np.float32),
        )
        for layer in workload.architecture.layers
    ]
    zeros = jax.tree.map(np.zeros_like, weights)
    x = generator.integers(256, size=(ROW_COUNT, *workload.shape[1:], workload.shape[0]), dtype=np.uint8)
    batches = generator.integers(ROW_COUNT, size=(STEP_COUNT, count, BATCH_SIZE))
    arguments = jax.device_put(((weights, zeros, zeros), x, generator.integers(2, size=ROW_COUNT), batches))
    return lambda: jax.block_until_ready(train_steps(*arguments)), batches.size
