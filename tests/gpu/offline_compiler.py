"""Compiles a stack's kernels for a GPU that need not exist, and prints their resources as JSON.

It runs in a process of its own, since the other tests put Triton into its interpreter:

    python -m tests.gpu.offline_compiler '[[90, "large-cnn", [32, 64, 128], [1, 28, 28], "adamw", 128]]'
"""

import json
import sys
from unittest import mock

import numpy as np
import triton
from triton.backends.compiler import GPUTarget

from confshape.data.dataset import Dataset
from confshape.training.architectures import Architecture
from confshape.training.config import Member, Recipe
from confshape.training.gpu import epoch, tiles
from confshape.training.trainer import Stack

# From the CUDA programming guide. sm86 has less than sm80, and takes the same code.
SHARED_MEMORY = {75: 64 * 1024, 80: 163 * 1024, 86: 99 * 1024, 90: 227 * 1024}


def compile_stack(capability, network, widths, shape, optimizer, batch_size):
    """Return the compiled kernels of a training step with dropout, and those of scoring."""
    driver = mock.Mock()
    driver.get_current_device.return_value = capability
    driver.get_current_target.return_value = GPUTarget("cuda", capability, 32)
    triton.runtime.driver.set_active(driver)
    recipe = Recipe(Architecture(network, widths, shape, 2), optimizer, "constant", batch_size, 1)
    dataset = Dataset(np.zeros((4, *shape), np.uint8), np.arange(4) % 2, ("a", "b"))
    limits = tiles.DeviceLimits(capability, SHARED_MEMORY[capability], 100)
    with (
        mock.patch.object(tiles, "get_device_limits", return_value=limits),
        mock.patch.object(epoch, "compile_launches") as compile_launches,
    ):
        Stack(recipe, [Member((0, 1), 0, 0.1, 0.1, 0.1, 0.1)], dataset, None, fused=True)
    launches = compile_launches.call_args.args[0]
    return [launch.kernel.warmup(grid=launch.grid, **launch.arguments) for launch in launches]


def describe_kernel(kernel):
    return {
        "name": kernel.name,
        "shared_memory": kernel.metadata.shared,
        "uses_tensor_cores": "mma" in kernel.asm["ptx"],
    }


if __name__ == "__main__":
    cases = json.loads(sys.argv[1])
    print(json.dumps([[describe_kernel(kernel) for kernel in compile_stack(*case)] for case in cases]))
