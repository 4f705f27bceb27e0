"""Random streams. Each is keyed by a member's seed, so no member's draws depend on its stack.

The draws of an epoch (orders, dropout keys and warps) come from SplitMix64 (Steele, Lea and Flood, 2014).
Its n-th value is a hash of the key and n, so every device computes the same values, all in parallel.
"""

import hashlib
from collections.abc import Iterable, Iterator
from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

# SplitMix64's constants, as signed 64-bit integers.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_MIXING_ROUNDS = (30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64)
# Values for each call. On the CPU the temporaries must stay in cache; elsewhere this bounds their memory.
_CPU_CHUNK_SIZE = 2**16
_DEVICE_CHUNK_SIZE = 2**24


class Purpose(IntEnum):
    """The values are part of each stream's key, so changing one changes trained weights."""

    WEIGHTS = 0
    ORDER = 1
    DROPOUT = 2
    WARP = 3
    # Whatever a user's module draws as it runs.
    MODULE = 4
    IRRELEVANT_SAMPLES = 5


def create_generator(seed: int, purpose: Purpose, *counters: int) -> np.random.Generator:
    """Return a NumPy generator, for draws that are made on the host."""
    return np.random.default_rng(np.random.SeedSequence(int(seed) % 2**128, spawn_key=(purpose, *counters)))


class RandomStreams:
    """One random stream for each seed, computed on `device`."""

    def __init__(self, seeds: Iterable[int], device: torch.device) -> None:
        self.device = device
        self._keys = torch.tensor([[_hash_integers(seed)] for seed in seeds]).to(device)

    def draw_integers(self, count: int, purpose: Purpose, *counters: int) -> Tensor:
        """Return uniform int32 values [seeds, count]. A larger `count` only appends values."""
        states = torch.arange(count, device=self.device).mul_(_INCREMENT)
        states.add_(_hash_integers(purpose, *counters))
        result = torch.empty(len(self._keys), count, dtype=torch.int32, device=self.device)
        for chunk in self._split_seeds(count):
            values = self._keys[chunk] + states
            for shift, multiplier in _MIXING_ROUNDS:
                # The mask turns PyTorch's arithmetic shift into a logical one.
                values ^= (values >> shift).bitwise_and_(2 ** (64 - shift) - 1)
                values *= multiplier
            # SplitMix64's last shift is left out, since it changes only the lowest of these 32 bits.
            result[chunk] = values.bitwise_right_shift_(32)
        return result

    def shuffle_rows(
        self, table: Tensor, start: Tensor | int, stop: Tensor, purpose: Purpose, *counters: int
    ) -> Tensor:
        """Return a copy of `table` [seeds, width] with the columns from `start` to `stop` permuted.

        `start` and `stop` are [seeds, 1]. A row's permutation does not depend on the table's width.
        """
        width = table.shape[1]
        columns = torch.arange(width, device=self.device)
        ranks = self.draw_integers(width, purpose, *counters)
        ranks.masked_fill_(columns < start, -(2**31)).masked_fill_(columns >= stop, 2**31 - 1)
        result = torch.empty_like(table)
        for chunk in self._split_seeds(width):
            # The column in the low bits makes the keys unique, so all sorting algorithms agree.
            keys = torch.add(columns, ranks[chunk].long(), alpha=2**32)
            # NumPy's vectorised sort is ten times as fast as PyTorch's on the CPU.
            keys = torch.from_numpy(np.sort(keys.numpy())) if keys.is_cpu else keys.sort().values
            torch.gather(table[chunk], 1, keys.bitwise_and_(2**32 - 1), out=result[chunk])
        return result

    def _split_seeds(self, width: int) -> Iterator[slice]:
        chunk_size = _CPU_CHUNK_SIZE if self.device.type == "cpu" else _DEVICE_CHUNK_SIZE
        seed_count = max(1, chunk_size // max(width, 1))
        return (slice(start, start + seed_count) for start in range(0, len(self._keys), seed_count))


def _hash_integers(*values: int) -> int:
    text = ",".join(str(int(value)) for value in values)
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)
