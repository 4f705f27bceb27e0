"""From samples to log-probabilities of the classes, which equal a sweep's up to float32 rounding."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import comb

import numpy as np

from confshape.methods.probabilities import log_softmax
from confshape.methods.reading import pair_log_odds
from confshape.model.parts import Network, Parts
from confshape.model.stacks import create_stack
from confshape.training.architectures import Architecture

# Logits and log-odds held at once. Samples come in whole blocks, which fill the kernel's lanes.
_MAX_CHUNK_VALUE_COUNT = 1 << 23
_MAX_CHUNK_BLOCK_COUNT = 256
_BLOCK_SIZE = 128


class Scorer:
    """A model's networks and coupling. All work that does not depend on the samples is done once, here."""

    def __init__(self, parts: Parts) -> None:
        self._combiner = parts.combiner
        networks_by_architecture: dict[Architecture, list[Network]] = defaultdict(list)
        for network in parts.networks:
            networks_by_architecture[network.architecture].append(network)
        self._stacks = [
            create_stack(architecture, [network.weights for network in networks])
            for architecture, networks in networks_by_architecture.items()
        ]
        # In the order of the stacks' outputs.
        self._networks = [network for networks in networks_by_architecture.values() for network in networks]
        class_count = len(parts.labels)
        pair_indices = [pair_index for network in parts.networks for pair_index in network.pairs]
        self._network_counts = np.bincount(pair_indices, minlength=comb(class_count, 2)).astype(np.float32)
        values_per_sample = sum(network.architecture.outputs for network in parts.networks) + class_count**2
        block_count = _MAX_CHUNK_VALUE_COUNT // values_per_sample // _BLOCK_SIZE
        self._chunk_size = min(max(1, block_count), _MAX_CHUNK_BLOCK_COUNT) * _BLOCK_SIZE

    def iterate_log_probabilities(self, x: np.ndarray) -> Iterator[np.ndarray]:
        """Yield [samples, classes] for consecutive chunks of the samples `x`."""
        for start in range(0, len(x), self._chunk_size):
            chunk = x[start : start + self._chunk_size]
            logits = [member for stack in self._stacks for member in stack.compute_logits(chunk)]
            if self._combiner is None:
                yield log_softmax(logits[0])
            else:
                yield self._combiner.log_p(self._average_log_odds(logits))

    def _average_log_odds(self, logits: Sequence[np.ndarray]) -> np.ndarray:
        """Return each pair's mean over its networks, float32 [samples, pairs]."""
        total = np.zeros((len(self._network_counts), len(logits[0])), np.float32)
        for network, network_logits in zip(self._networks, logits, strict=True):
            if network.reading == "pair" and network.pairs:
                # The commonest case, for which general indexing would cost more than a forward pass.
                total[network.pairs[0]] += network_logits[:, 0] - network_logits[:, 1]
            else:
                pair_indices = list(network.pairs)
                total[pair_indices] += pair_log_odds(network_logits, network.reading).T[pair_indices]
        total /= self._network_counts[:, None]
        return total.T
