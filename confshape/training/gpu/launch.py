"""Kernel launches with their arguments bound, and their compilation."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch

# Compiling releases the GIL for most of its time. A step has about a dozen kernels.
_COMPILER_THREADS = 8


@dataclass(frozen=True)
class Launch:
    """`arguments` holds the kernel's arguments by name, and Triton's options."""

    kernel: Any
    grid: tuple[int, int, int]
    arguments: dict[str, Any]

    def __call__(self) -> None:
        self.kernel[self.grid](**self.arguments)


def compile_launches(launches: Iterable[Launch], device: torch.device) -> None:
    """Compile and load the kernels in parallel. Triton caches them in the process and on disk."""

    def load_kernel(launch: Launch) -> None:
        with torch.cuda.device(device):
            # Indexing loads the kernel, which may first run the C compiler for its launcher.
            launch.kernel.warmup(grid=launch.grid, **launch.arguments)[launch.grid]

    if device.type == "cuda":
        with ThreadPoolExecutor(_COMPILER_THREADS) as executor:
            list(executor.map(load_kernel, launches))
