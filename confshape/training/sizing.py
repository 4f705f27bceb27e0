"""How much to give a device at once, and how long it will take. Importing this needs no PyTorch."""

from functools import cache
from math import log2, prod

from confshape.training.architectures import Architecture
from confshape.training.config import Recipe
from confshape.training.families import Layer
from confshape.training.gpu.geometry import find_geometry, has_fused_kernels

# Up to this many channels the kernel beats PyTorch's convolution.
_THIN = 32

# Seconds, fitted to benchmarks/step.py on one AVX-512 core. Other processors differ by a small factor.
_PER_STEP = 3e-4
_PER_WEIGHT_AND_STEP = 1.2e-9
_PER_INPUT = 3e-10
_PER_DENSE_MULTIPLY_ADD = 5e-11
_PER_CONVOLUTION_MULTIPLY_ADD = 2.4e-11
_PER_THIN_ACTIVATION = 1.2e-10
_PER_WIDE_ACTIVATION = 2e-9
# For users' modules, forward and backward, fitted to benchmarks/shapes.py.
_PER_CALL = 4e-5
_PER_OPERATION = 1e-5
_PER_VMAP = 3e-4
_VMAP_SLOWDOWN = 0.4
# A guess, not a measurement: how many such cores a GPU with a full stack is worth.
_CORES_PER_GPU = 30
# Of single weights. An estimate: each moves 80 bytes unfused, so this many take as long as compiling does.
_UPDATES_WORTH_FUSING = 2e11
_COMPILATION_SECONDS = 2.0

_MOST_MEMBERS = {"cpu": 64, "cuda": 1024}
_MOST_WARPED = {"cpu": 16, "cuda": 128}
# On the CPU, a worker's 2 GB less libraries and data. For a GPU of unknown size, a small one's.
_USUAL_MEMORY = {"cpu": 2**30, "cuda": 8 * 2**30}


def is_thin(architecture: Architecture) -> bool:
    """Whether the CPU kernel takes this network's convolutions."""
    if architecture.code:
        return False
    widths = [layer.width for layer in architecture.layers if layer.convolves]
    return bool(widths) and max(widths) <= _THIN


@cache
def is_faster_stacked(architecture: Architecture, members: int, samples: int, device: str) -> bool:
    """Whether one `vmap` over a user's module beats a pass for each member.

    It pays the fixed cost of the operations once, has a fixed cost of its own, and slows the arithmetic.
    """
    arithmetic = _seconds_per_step(architecture, samples) / (1 if device == "cpu" else _CORES_PER_GPU)
    return (members - 1) * _seconds_per_call(architecture) > _PER_VMAP + members * _VMAP_SLOWDOWN * arithmetic


def is_training_worth_fusing(recipe: Recipe, sample_count: int, largest_member_size: int) -> bool:
    """Whether plain steps would take a GPU longer than the fused kernels take to compile.

    `sample_count` is the sum over the members for one epoch. The answer never depends on what is cached, so
    a stack always takes the same path and repeats exactly.
    """
    per_sample = (
        _seconds_per_step(recipe.architecture, recipe.batch_size) / recipe.batch_size / _CORES_PER_GPU
    )
    seconds = sample_count * per_sample + largest_member_size / recipe.batch_size * _PER_STEP
    return seconds * recipe.epochs > _COMPILATION_SECONDS


def is_prediction_worth_fusing(architecture: Architecture, sample_count: int) -> bool:
    """Whether `sample_count` plain predictions would take a GPU longer than the kernels take to compile."""
    return (
        sample_count * _seconds_per_step(architecture, 128) / 128 / 3 / _CORES_PER_GPU > _COMPILATION_SECONDS
    )


def is_optimizer_worth_compiling(recipe: Recipe, samples: int) -> bool:
    """Whether compiling a GPU's optimiser step into one kernel pays, with this many samples in an epoch."""
    return recipe.architecture.weights * recipe.epochs * samples / recipe.batch_size > _UPDATES_WORTH_FUSING


def stack_size(recipe: Recipe, device: str, memory_bytes: int | None = None) -> int:
    """The most members worth putting in one stack on "cpu" or "cuda"."""
    is_fused = _kind(device) == "cuda" and has_fused_kernels(recipe.architecture)
    most = members_at_once(recipe.architecture, recipe.batch_size, device, memory_bytes, is_fused)
    # At worst, each member has its own warped copy of the data.
    return min(most, _MOST_WARPED[_kind(device)]) if recipe.warp else most


def members_at_once(
    architecture: Architecture,
    samples: int,
    device: str,
    memory_bytes: int | None = None,
    is_fused: bool = False,
) -> int:
    """How many networks to run together on batches of this many samples."""
    kind = _kind(device)
    # Weights have gradients, optimiser state and temporaries; activations have gradients and masks.
    member_bytes = 4 * (8 * architecture.weights + 4 * samples * _floats_per_sample(architecture, kind))
    if is_fused:
        # The weights, two optimiser slots and a copy; and up to 12 bytes for an activation and its gradient.
        member_bytes = 16 * architecture.weights + 12 * samples * _count_fused_activations(architecture)
    elif kind == "cuda":
        # A graph keeps its own copy of all that.
        member_bytes *= 2
    # Half is left for the data, the libraries' workspaces and fragmentation.
    most = min(_MOST_MEMBERS[kind], (memory_bytes or _USUAL_MEMORY[kind]) // 2 // member_bytes)
    if kind == "cpu":
        # Once a step's fixed cost is down to a twenty-fifth, more members only spill out of the cache.
        most = min(most, 2 ** round(log2(25 * _PER_STEP / _seconds_per_step(architecture, samples))))
    return max(1, int(most))


def samples_at_once(architecture: Architecture, members: int, device: str, is_fused: bool = False) -> int:
    """How many samples to predict in one call: a multiple of any number of SIMD lanes."""
    kind = _kind(device)
    if is_fused:
        block_count = _USUAL_MEMORY["cuda"] // 32 // (members * _count_fused_activations(architecture) * 128)
        return 128 * min(max(1, block_count), 256)
    floats = members * _floats_per_sample(architecture, kind)
    fit_memory = _USUAL_MEMORY[kind] // 32 // floats
    # Matrix products need some samples to reach their speed, even if those spill out of the cache.
    samples = min(fit_memory, max(128, 2**20 // floats)) if kind == "cpu" else fit_memory
    return max(16, samples // 16 * 16)


def batches_at_once(architecture: Architecture, samples: int, device: str, group_size: int) -> int:
    """How many different batches to gather in one call. On the CPU they must stay in cache until backward."""
    if _kind(device) == "cuda":
        # A stack that is sized for the fused kernels may not fit in one plain step.
        return max(1, members_at_once(architecture, samples, device) // group_size)
    if is_thin(architecture):
        return _MOST_MEMBERS["cuda"]
    return max(1, 2**21 // (samples * prod(architecture.shape)))


def seconds_per_sample(recipe: Recipe, device: str) -> float:
    """The rough cost of one sample for one member of a full stack: on one core, or a guess for a GPU."""
    architecture, members = recipe.architecture, stack_size(recipe, device)
    step = _seconds_per_step(architecture, recipe.batch_size)
    if _kind(device) == "cuda":
        step /= _CORES_PER_GPU
    if architecture.code and not is_faster_stacked(architecture, members, recipe.batch_size, device):
        step += _seconds_per_call(architecture)
    return (step + _PER_STEP / members) / recipe.batch_size


def _kind(device: str) -> str:
    return "cpu" if device == "cpu" else "cuda"


def _seconds_per_call(architecture: Architecture) -> float:
    """What a step of a user's module costs however small the batch."""
    return _PER_CALL + _PER_OPERATION * architecture.profile.operations


def _seconds_per_step(architecture: Architecture, samples: int) -> float:
    """One member's own share of a training step on one core."""
    per_activation = _PER_THIN_ACTIVATION if is_thin(architecture) else _PER_WIDE_ACTIVATION
    per_sample = _PER_INPUT * prod(architecture.shape)
    if architecture.code:
        per_sample += _PER_DENSE_MULTIPLY_ADD * architecture.multiply_adds
        per_sample += per_activation * architecture.profile.floats
    else:
        for layer in architecture.layers:
            per_sample += _seconds_in_layer(layer, per_activation)
    return samples * per_sample + _PER_WEIGHT_AND_STEP * architecture.weights


def _seconds_in_layer(layer: Layer, per_activation: float) -> float:
    if layer.convolves:
        return _PER_CONVOLUTION_MULTIPLY_ADD * layer.multiply_adds + per_activation * prod(layer.unpooled)
    return _PER_DENSE_MULTIPLY_ADD * layer.multiply_adds


def _count_fused_activations(architecture: Architecture) -> int:
    """What the fused kernels hold for one sample: its inputs, and all outputs but the first convolution's."""
    layers = architecture.layers[1:] if find_geometry(architecture) else architecture.layers
    return prod(architecture.shape) + sum(prod(layer.outputs) for layer in layers)


def _floats_per_sample(architecture: Architecture, kind: str) -> int:
    """What a forward pass holds. The kernel keeps neither images nor unpooled outputs."""
    if architecture.code:
        return prod(architecture.shape) + architecture.profile.floats
    if kind == "cpu" and is_thin(architecture):
        return sum(prod(layer.outputs) for layer in architecture.layers if layer.pool or not layer.convolves)
    return prod(architecture.shape) + sum(prod(layer.unpooled) for layer in architecture.layers)
