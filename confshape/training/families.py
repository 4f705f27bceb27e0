"""The built-in networks, each as a list of layers. Importing this needs no PyTorch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import prod

from confshape.errors import InputError, suggest

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Layer:
    """A 3x3 convolution or a dense layer, then ReLU, a 2x2 max-pool and dropout, each where it applies."""

    name: str
    # One sample as the layer reads it: (channels, height, width), or (features,) for a dense layer.
    inputs: Shape
    width: int
    padding: int = 0
    relu: bool = True
    pool: bool = False
    dropout: str | None = None

    @property
    def convolves(self) -> bool:
        return len(self.inputs) == 3

    @property
    def weight_shape(self) -> Shape:
        return (self.width, self.inputs[0], 3, 3) if self.convolves else (self.width, self.inputs[0])

    @property
    def unpooled(self) -> Shape:
        return (self.width, *(side + 2 * self.padding - 2 for side in self.inputs[1:]))

    @property
    def outputs(self) -> Shape:
        return (self.width, *(side // 2 if self.pool else side for side in self.unpooled[1:]))

    @property
    def multiply_adds(self) -> int:
        return prod(self.weight_shape) * prod(self.unpooled[1:])


def _output_layer(shape: Shape, outputs: int) -> Layer:
    return Layer("output", (prod(shape),), outputs, relu=False)


def _perceptron(shape: Shape, widths: Shape, outputs: int) -> Iterator[Layer]:
    for n, width in enumerate(widths, 1):
        yield Layer(f"dense{n}", (prod(shape),), width, dropout="dropout_1" if n == 1 else "dropout_2")
        shape = (width,)
    yield _output_layer(shape, outputs)


def _pairwise_cnn(shape: Shape, widths: Shape, outputs: int) -> Iterator[Layer]:
    first = Layer("conv1", shape, widths[0])
    second = Layer("conv2", first.outputs, widths[1], pool=True, dropout="dropout_1")
    hidden = Layer("dense1", (prod(second.outputs),), widths[2], dropout="dropout_2")
    yield from (first, second, hidden, _output_layer(hidden.outputs, outputs))


def _deep_cnn(shape: Shape, widths: Shape, outputs: int) -> Iterator[Layer]:
    for n, width in enumerate(widths, 1):
        stage = Layer(f"conv{n}", shape, width, padding=1, pool=True, dropout="dropout_1")
        yield stage
        shape = stage.outputs
    yield _output_layer(shape, outputs)


@dataclass(frozen=True)
class Network:
    """A family of architectures that differ in their widths, inputs and outputs."""

    summary: str
    layers: Callable[[Shape, Shape, int], Iterator[Layer]]
    widths: Shape
    dropouts: tuple[str, ...] = ("dropout_1", "dropout_2")
    any_depth: bool = False
    # The side of the smallest image that it can read; 0 if it reads tables too.
    smallest_side: int = 0
    input_dropout: str | None = None
    starts_at_zero: bool = False


NETWORKS: dict[str, Network] = {
    "softmax": Network(
        "Softmax regression: one dense layer that starts at zero",
        _perceptron,
        widths=(),
        dropouts=("dropout_1",),
        input_dropout="dropout_1",
        starts_at_zero=True,
    ),
    "mlp": Network("A dense layer with ReLU for each width", _perceptron, widths=(128, 64), any_depth=True),
    "small-cnn": Network(
        "The pairwise paper's small network: two convolutions, a pool and a hidden dense layer",
        _pairwise_cnn,
        widths=(4, 4, 16),
        smallest_side=6,
    ),
    "large-cnn": Network(
        "The pairwise paper's large network: the small one with wider layers",
        _pairwise_cnn,
        widths=(32, 64, 128),
        smallest_side=6,
    ),
    "deep-cnn": Network(
        "Three stages of convolution, pool and dropout: a reconstruction of the confusion paper's network",
        _deep_cnn,
        widths=(32, 64, 128),
        dropouts=("dropout_1",),
        smallest_side=8,
    ),
}
_USERS_OWN = Network("A user's own module", lambda *_: iter(()), widths=(), dropouts=())


def family_of(network: str) -> Network:
    """A built-in family by its name, or what all of users' own "package.module:factory" have in common."""
    if ":" not in network and network not in NETWORKS:
        hint = "Name your own as package.module:factory." if "." in network else suggest(network, NETWORKS)
        raise InputError(f"There is no network {network!r}. {hint}")
    return NETWORKS.get(network, _USERS_OWN)
