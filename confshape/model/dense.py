"""Dense layers in NumPy. Importing PyTorch takes longer than predicting a million rows of a table."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from confshape.training.families import Layer

# A chunk's widest activations fit in the L2 cache, unless matrix products need more samples for full speed.
_CHUNK_FLOAT_COUNT = 1 << 17
_MIN_CHUNK_SIZE = 128
# The limit is process-wide, so concurrent predictions would restore each other's limit.
_BLAS_LIMIT_LOCK = threading.Lock()


class DenseLayers:
    """The same dense `layers` of several networks, each with its own `weights`."""

    def __init__(self, layers: Sequence[Layer], weights: Sequence[Mapping[str, np.ndarray]]) -> None:
        self._layers = layers
        self._matrices = [_stack_parameter(weights, f"{layer.name}.weight") for layer in layers]
        self._biases = [_stack_parameter(weights, f"{layer.name}.bias")[:, :, None] for layer in layers]
        max_width = max(*layers[0].inputs, *(len(weights) * layer.width for layer in layers))
        self._chunk_size = max(_MIN_CHUNK_SIZE, _CHUNK_FLOAT_COUNT // max_width)

    def compute_logits(self, x: np.ndarray) -> np.ndarray:
        """Return float32 logits [networks, samples, outputs] for byte images or float32 rows `x`."""
        logits = np.empty((*self._biases[-1].shape[:2], len(x)), np.float32)

        def compute_chunk(start: int) -> None:
            chunk = x[start : start + self._chunk_size]
            features = chunk / np.float32(255) if x.dtype == np.uint8 else np.asarray(chunk, np.float32)
            logits[:, :, start : start + len(chunk)] = self.apply_layers(features.reshape(len(chunk), -1).T)

        _run_chunks(compute_chunk, range(0, len(x), self._chunk_size))
        return logits.mT

    def apply_layers(self, features: np.ndarray) -> np.ndarray:
        """Map [networks, inputs, samples], or shared [inputs, samples], to [networks, outputs, samples]."""
        for layer, matrix, bias in zip(self._layers, self._matrices, self._biases, strict=True):
            if features.ndim == 2:
                # One tall product is faster than a product for each network.
                features = (matrix.reshape(-1, len(features)) @ features).reshape(*bias.shape[:2], -1)
            else:
                features = matrix @ features
            features += bias
            if layer.relu:
                np.maximum(features, 0, out=features)
        return features


def _run_chunks(compute_chunk: Callable[[int], None], starts: range) -> None:
    """Run whole chunks on as many threads as BLAS would use, with single-threaded matrix products.

    BLAS threads spin-wait for each other in every small product, which takes many times longer on a busy CPU.
    """
    if len(starts) == 1:
        compute_chunk(starts[0])
        return
    blas = _get_blas_controller()
    with _BLAS_LIMIT_LOCK:
        thread_count = max((library["num_threads"] for library in blas.info()), default=1)
        with blas.limit(limits=1), ThreadPoolExecutor(thread_count) as executor:
            list(executor.map(compute_chunk, starts))


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _stack_parameter(weights: Sequence[Mapping[str, np.ndarray]], name: str) -> np.ndarray:
    return np.stack([state_dict[name] for state_dict in weights], dtype=np.float32)
