"""What determines a trained network. Importing this needs no PyTorch."""

from dataclasses import astuple, dataclass

from confshape.training.architectures import Architecture

# Part of every stored network's key: raise it when the same inputs would train other weights.
TRAINER_VERSION = 2
PRECISIONS = "float32", "bfloat16"
LOSS_SCALES = "mean", "sum"


@dataclass(frozen=True)
class Warp:
    """The largest random affine warp, in either direction: radians, then shares of the image's size."""

    rotation: float
    scale: float
    shear: float
    shift: float

    def times(self, strength: float) -> "Warp":
        return Warp(*(strength * each for each in astuple(self)))


# Two pixels of MNIST's 28.
STANDARD_WARP = Warp(rotation=0.2, scale=0.1, shear=0.15, shift=2 / 28)


@dataclass(frozen=True)
class Recipe:
    """What the members of one stack have in common."""

    architecture: Architecture
    optimizer: str
    schedule: str
    batch_size: int
    epochs: int
    objective: str = "cross-entropy"
    loss_scale: str = "mean"
    warp: Warp | None = None
    # One output for each pair of classes, the log-odds of its first class, instead of one for each class.
    pair_heads: bool = False
    # Identifies the network whose logits are distilled.
    teacher: str | None = None
    precision: str = "float32"


@dataclass(frozen=True)
class Member:
    """What is one network's own. It trains on the samples of `classes`; output k stands for `classes[k]`."""

    classes: tuple[int, ...]
    seed: int
    learning_rate: float
    weight_decay: float = 0.0
    dropout_1: float = 0.0
    dropout_2: float = 0.0
    user_matrix: tuple[tuple[float, ...], ...] | None = None
    # Members with one warp seed see the same warped images.
    warp_seed: int = 0
    # Samples of other classes in each epoch, for each of its own. Their target is "cannot tell".
    irrelevant: float = 0.0
    # The share of the loss that follows the teacher, and how far the teacher's logits are softened.
    distill: float = 0.0
    temperature: float = 1.0
