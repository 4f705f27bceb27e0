"""One network's shape, whether it is built in or a user's own. Importing this needs no PyTorch."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import TYPE_CHECKING, Any

from confshape.errors import InputError
from confshape.training.families import NETWORKS, Layer, Network, Shape, family_of
from confshape.usercode import Code

if TYPE_CHECKING:
    from confshape.training.custom.factory import Factory
    from confshape.training.custom.profile import Profile


@dataclass(frozen=True)
class Architecture:
    """One network's shape. `shape` is a sample's: (channels, height, width), or (features,) for a table.

    A user's own network has its factory's `code`, which is run to try it, and its `arguments` in JSON.
    """

    network: str
    widths: Shape
    shape: Shape
    outputs: int
    code: Code | None = None
    arguments: str = ""

    def __post_init__(self) -> None:
        # Lists and NumPy integers, as read from JSON or from arrays, must hash and print like tuples.
        object.__setattr__(self, "widths", tuple(int(width) for width in self.widths))
        object.__setattr__(self, "shape", tuple(int(side) for side in self.shape))
        object.__setattr__(self, "arguments", canonical_arguments(json.loads(self.arguments or "{}")))
        if isinstance(self.code, Mapping):
            object.__setattr__(self, "code", Code.from_json(self.code))
        self._check_code()
        if self.outputs < 2:
            raise InputError(f"A classifier needs at least 2 classes, not {self.outputs}.")
        self._check_widths()
        self._check_shape()
        if self.code:
            self._identify(self.code)
            _ = self.profile

    def _identify(self, code: Code) -> None:
        """A stored architecture keeps its state, so it stays readable after the factory's files change."""
        from confshape.training.custom.identity import initial_state

        if not code.state:
            object.__setattr__(self, "code", code.with_state(initial_state(self.factory)))

    def to_json(self) -> dict[str, Any]:
        plain = {
            "network": self.network,
            "widths": [*self.widths],
            "shape": [*self.shape],
            "outputs": self.outputs,
        }
        return plain | ({"code": self.code.to_json(), "arguments": self.arguments} if self.code else {})

    def _check_code(self) -> None:
        is_built_in = self.family in NETWORKS.values()
        if not is_built_in and not self.code:
            raise InputError(f"{self.network} is not built in, so it needs its `code`.")
        if is_built_in and (self.code or self.arguments):
            raise InputError(f"{self.network} is built in, so it takes no `network_args`. Set its `widths`.")

    def _check_widths(self) -> None:
        usual, given = list(self.family.widths), list(self.widths)
        if given and self.code:
            raise InputError(f"{self.network} takes its sizes from `network_args`, not from `widths`.")
        if given and not usual:
            raise InputError(f"{self.network} has no hidden layers, so it takes no widths; got {given}.")
        fits = len(given) >= 1 if self.family.any_depth else len(given) == len(usual)
        if not fits:
            count = "one or more" if self.family.any_depth else len(usual)
            raise InputError(f"{self.network} takes {count} widths, such as {usual}; got {given}.")
        if any(width < 1 for width in given):
            raise InputError(f"Every width must be at least 1; got {given}.")

    def _check_shape(self) -> None:
        side = self.family.smallest_side
        if len(self.shape) not in (1, 3) or min(self.shape) < 1:
            raise InputError(
                f"A sample's shape is (channels, height, width) or (features,), not {self.shape}."
            )
        if side and len(self.shape) == 1:
            raise InputError(f"{self.network} reads images, but the data is a table. Use mlp or softmax.")
        if side and min(self.shape[1:]) < side:
            size = "x".join(map(str, self.shape[1:]))
            raise InputError(
                f"{self.network} needs images of at least {side}x{side} pixels; these are {size}."
            )

    def check_samples(self, shape: Shape) -> None:
        """Refuse an array of this shape unless it holds samples that the network can read."""
        if shape[1:] != self.shape:
            raise InputError(f"The network reads samples of shape {self.shape}, not {shape[1:]}.")

    def check_weights(self, weights: Mapping[str, Any]) -> None:
        expected, found = self.parameter_shapes, {name: array.shape for name, array in weights.items()}
        if found != expected:
            raise InputError(f"These weights do not fit {self.network}: it needs {expected}, not {found}.")

    @property
    def family(self) -> Network:
        return family_of(self.network)

    @property
    def factory(self) -> "Factory":
        """What makes a user's own network."""
        from confshape.training.custom.factory import Factory

        if not self.code:
            raise TypeError(f"{self.network} is built in, and has no factory.")
        return Factory(self.code, self.arguments, self.shape, self.outputs)

    @property
    def profile(self) -> "Profile":
        """What trying a user's own network has shown."""
        return _profile(self)

    @property
    def layers(self) -> tuple[Layer, ...]:
        if self.code:
            raise InputError(f"This works only with built-in networks, and {self.network} is your own.")
        return _layers(self)

    @property
    def parameter_shapes(self) -> dict[str, Shape]:
        """The names and shapes of the plain module's `state_dict`, in its order. A scalar's is (1,)."""
        if self.code:
            return dict(self.profile.shapes)
        return {
            f"{layer.name}.{part}": shape
            for layer in self.layers
            for part, shape in (("weight", layer.weight_shape), ("bias", (layer.width,)))
        }

    @property
    def weights(self) -> int:
        """How many numbers are trained, biases included."""
        return self.profile.weights if self.code else sum(map(prod, self.parameter_shapes.values()))

    @property
    def multiply_adds(self) -> int:
        """The cost of one sample's forward pass."""
        return self.profile.multiply_adds if self.code else sum(layer.multiply_adds for layer in self.layers)


def canonical_arguments(arguments: Mapping[str, Any]) -> str:
    """A factory's arguments as `Architecture` holds them: the same text for the same values."""
    try:
        return json.dumps(dict(arguments), sort_keys=True, default=_plain_number) if arguments else ""
    except (TypeError, ValueError) as error:
        raise InputError(
            f"`network_args` must map names to numbers, text, lists or mappings: {error}"
        ) from None


def _plain_number(value: Any) -> Any:
    """Searches hand out NumPy's numbers."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"{value!r} is none of those.")
    return value.tolist()


@cache
def _profile(architecture: Architecture) -> "Profile":
    from confshape.training.custom.profile import profile

    return profile(architecture.factory)


@cache
def _layers(architecture: Architecture) -> tuple[Layer, ...]:
    return tuple(architecture.family.layers(architecture.shape, architecture.widths, architecture.outputs))
