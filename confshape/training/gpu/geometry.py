"""The shapes of two fused convolutions. Importing this needs no PyTorch.

The kernels walk down *strips*. A strip is one column of pooled outputs, which depends on 6 columns of the
image and 4 of the hidden layer. Each step reads a 4x6 *patch* and computes 2x4 hidden pixels. Those add to
two 2x2 pooling *windows*: the one above, which is then complete, and the one below. With the weights
expanded to Toeplitz matrices, each convolution of a step is one matrix product, and the hidden layer never
reaches memory.

| Axis   | Order                                                                    |
|--------|--------------------------------------------------------------------------|
| patch  | (input channel, row, column), then a constant that multiplies the bias   |
| hidden | (row, column, hidden channel)                                            |
| window | (row, output channel, column). A step has two, and the upper one is first |
"""

from dataclasses import dataclass
from functools import cache

from confshape.training.architectures import Architecture

PATCH_PIXELS = 24
_MAX_INPUT_CHANNELS = 5
_MAX_HIDDEN_CHANNELS = 64
_MAX_OUTPUT_CHANNELS = 256


@dataclass(frozen=True)
class Geometry:
    """Compile-time constants of the convolution kernels. Sizes of axes are padded to powers of two."""

    input_channels: int
    image_height: int
    image_width: int
    hidden_channels: int
    output_channels: int

    @property
    def pixel_count(self) -> int:
        return self.input_channels * self.image_height * self.image_width

    @property
    def pooled_height(self) -> int:
        return (self.image_height - 4) // 2

    @property
    def pooled_width(self) -> int:
        return (self.image_width - 4) // 2

    @property
    def feature_count(self) -> int:
        return self.output_channels * self.pooled_height * self.pooled_width

    @property
    def bias_index(self) -> int:
        """The index of the constant on the patch axis."""
        return PATCH_PIXELS * self.input_channels

    @property
    def patch_size(self) -> int:
        return round_up_to_power_of_two(self.bias_index + 1)

    @property
    def hidden_size(self) -> int:
        return max(16, 8 * round_up_to_power_of_two(self.hidden_channels))

    @property
    def window_size(self) -> int:
        return max(16, 4 * round_up_to_power_of_two(self.output_channels))

    @property
    def expanded_size(self) -> int:
        """The cells of both Toeplitz matrices: [hidden, patch], then [hidden, 2 * window]."""
        return self.hidden_size * (self.patch_size + 2 * self.window_size)


def round_up_to_power_of_two(value: int) -> int:
    return 1 << (value - 1).bit_length()


def round_up_to_multiple(value: int, divisor: int) -> int:
    return value + -value % divisor


@cache
def find_geometry(architecture: Architecture) -> Geometry | None:
    """Return the geometry if the network's convolutions are two unpadded ones and a pool, else None."""
    layers = [layer for layer in architecture.layers if layer.convolves]
    if [(layer.padding, layer.relu, layer.pool) for layer in layers] != [(0, True, False), (0, True, True)]:
        return None
    first, second = layers
    channels, height, width = first.inputs
    is_within_limits = (
        channels <= _MAX_INPUT_CHANNELS
        and first.width <= _MAX_HIDDEN_CHANNELS
        and second.width <= _MAX_OUTPUT_CHANNELS
    )
    if first.dropout or not is_within_limits:
        return None
    return Geometry(channels, height, width, first.width, second.width)


def has_fused_kernels(architecture: Architecture) -> bool:
    """Return whether the kernels cover every layer of the network."""
    if architecture.code or architecture.family.input_dropout:
        return False
    return not architecture.layers[0].convolves or find_geometry(architecture) is not None
