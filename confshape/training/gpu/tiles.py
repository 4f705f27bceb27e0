"""Tile sizes and Triton options for each kernel, tuned on Hopper and reduced to fit smaller GPUs."""

from functools import cache
from typing import NamedTuple

import torch

from confshape.training.gpu.geometry import Geometry, round_up_to_multiple, round_up_to_power_of_two

Tiles = dict[str, int]
MAX_SAMPLE_BLOCK = 128
_KIB = 1024
_HOPPER_SHARED_MEMORY = 227 * _KIB


class DeviceLimits(NamedTuple):
    # Such as 90 for sm90.
    capability: int
    # In bytes, for one program.
    shared_memory: int
    multiprocessor_count: int


@cache
def get_device_limits(device: torch.device) -> DeviceLimits:
    """Return a GPU's limits; for the CPU, which runs Triton's interpreter, those of a small Hopper."""
    if device.type != "cuda":
        return DeviceLimits(90, _HOPPER_SHARED_MEMORY, 1)
    properties = torch.cuda.get_device_properties(device)
    capability = 10 * properties.major + properties.minor
    return DeviceLimits(
        capability, properties.shared_memory_per_block_optin, properties.multi_processor_count
    )


def pad_sample_count(batch_size: int) -> int:
    """Return the least sample count from `batch_size` on that every kernel's block divides."""
    if batch_size < MAX_SAMPLE_BLOCK:
        return max(16, round_up_to_power_of_two(batch_size))
    return round_up_to_multiple(batch_size, MAX_SAMPLE_BLOCK)


def fits_device(geometry: Geometry, limits: DeviceLimits) -> bool:
    """Return whether the convolution kernels can run, with split operands too."""
    # Before sm80 Triton uses no tensor cores, without which the Toeplitz zeros of wide layers cost too much.
    if limits.capability < 80 and not _is_thin(geometry):
        return False
    return _get_forward_memory(geometry, 4, True) <= limits.shared_memory


def select_gather_tiles(sample_count: int) -> Tiles:
    return {"INPUT_BLOCK": 64, "SAMPLE_BLOCK": min(64, sample_count), "num_warps": 4}


def select_convolution_forward_tiles(
    geometry: Geometry, sample_count: int, is_split: bool, limits: DeviceLimits
) -> Tiles:
    channel_block = min(geometry.window_size // 4, 32 if limits.capability >= 90 else 8)
    while channel_block > 4 and _get_forward_memory(geometry, channel_block, is_split) > limits.shared_memory:
        channel_block //= 2
    is_wide = not _is_thin(geometry) and limits.capability >= 90
    sample_block = min(sample_count, 128 if is_wide and geometry.patch_size == 32 else 64)
    return {
        "CHANNEL_BLOCK": channel_block,
        "HIDDEN_BLOCK": min(geometry.hidden_size, 64),
        "SAMPLE_BLOCK": sample_block,
        "num_warps": 8 if sample_block == 128 else 4,
        "num_stages": 3 if geometry.patch_size == 32 else 2,
    }


def select_convolution_backward_tiles(geometry: Geometry, sample_count: int, limits: DeviceLimits) -> Tiles:
    largest_block = 128 if limits.capability >= 90 and geometry.patch_size == 32 else 64
    hidden_block = min(geometry.hidden_size, largest_block)
    return {
        "HIDDEN_BLOCK": hidden_block,
        "WINDOW_BLOCK": min(2 * geometry.window_size, largest_block),
        "SAMPLE_BLOCK": min(sample_count, 64 if limits.capability >= 80 else 32),
        # Each warp takes 16 hidden units, so that they stay in its registers from one product to the next.
        "num_warps": hidden_block // 16,
        "num_stages": 3,
    }


def count_backward_parts(strip_count: int, program_count: int, limits: DeviceLimits) -> int:
    """Return the number of parts into which to divide the strips, given the programs that each part has."""
    divisors = (count for count in range(1, strip_count) if strip_count % count == 0)
    return next(
        (count for count in divisors if count * program_count >= 8 * limits.multiprocessor_count), strip_count
    )


def select_dense_forward_tiles(
    input_count: int, output_count: int, sample_count: int, dtype: torch.dtype, limits: DeviceLimits
) -> Tiles:
    return {
        "INPUT_BLOCK": _fit_block(input_count, 64 if dtype == torch.float16 else 32),
        "OUTPUT_BLOCK": _fit_block(output_count, 64),
        "SAMPLE_BLOCK": min(sample_count, 64),
        "num_warps": 4,
        "num_stages": 4 if limits.capability >= 90 else 2,
    }


def select_dense_backward_tiles(
    input_count: int, output_count: int, sample_count: int, dtype: torch.dtype, limits: DeviceLimits
) -> Tiles:
    return {
        "INPUT_BLOCK": _fit_block(input_count, 64 if dtype == torch.float16 else 32),
        "OUTPUT_BLOCK": _fit_block(output_count, 32),
        "SAMPLE_BLOCK": min(sample_count, 64),
        "num_warps": 4,
        "num_stages": 2,
    }


def _fit_block(size: int, largest_block: int) -> int:
    return min(largest_block, max(16, round_up_to_power_of_two(size)))


def _is_thin(geometry: Geometry) -> bool:
    return geometry.hidden_size <= 64 and geometry.window_size <= 32


def _get_forward_memory(geometry: Geometry, channel_block: int, is_split: bool) -> int:
    """Return the bytes of shared memory for the weights, which stay there, the patches and the output."""
    weight_count = geometry.hidden_size * (geometry.patch_size + 8 * channel_block)
    return 2 * (1 + is_split) * weight_count + 128 * geometry.patch_size + 24 * _KIB
