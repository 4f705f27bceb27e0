"""The parameters of one trial."""

from typing import Annotated, Any, ClassVar

from pydantic import Discriminator, Field, field_validator

from confshape.methods.combining import CALIBRATIONS, METHODS
from confshape.methods.objectives import OBJECTIVES
from confshape.methods.reading import Reading
from confshape.methods.selection import CRITERIA
from confshape.sweep.file.schema import LIST, MAPPING, SCALAR, OneOf, Section, form
from confshape.training.architectures import NETWORKS
from confshape.training.config import LOSS_SCALES, PRECISIONS
from confshape.training.optimizers import OPTIMIZERS
from confshape.training.schedules import SCHEDULES

# How each kind of model reads its networks.
MODELS: dict[str, Reading] = {
    "multiclass": "classes",
    "pairwise": "pair",
    "shared-trunk": "heads",
    "multiclass-pairs": "classes",
}
# The second stage: changing these retrains nothing.
PAIRWISE_KEYS = ("selection", "top_k", "max_weights", "coupling", "calibration")
RULE_KEYS = ("decision", "offsets", "costs")

Weight = Annotated[float, Field(ge=0)]
Rows = list[list[Weight]]


class Cell(Section):
    """One cell of a user matrix, or of a matrix of costs."""

    hints: ClassVar = {"true": "Did you mean 'actual'?"}

    actual: str = Field(description="Its row.")
    predicted: str = Field(description="Its column.")
    weight: Weight = Field(description="Its weight, or its cost.")


class UserMatrix(Section):
    """Ones on the diagonal and `floor` elsewhere, changed by the other keys in their order here."""

    floor: Weight = Field(0.0, description="The weight of every error: how much it is tolerated.")
    zero_rows: list[str] = Field([], description="Actual classes whose errors get no floor.")
    zero_columns: list[str] = Field([], description="Predicted classes whose errors get no floor.")
    diagonal: dict[str, Weight] = Field({}, description="The weight of getting a class right.")
    cells: list[Cell] = Field([], description="Single weights.")


class Costs(Section):
    """A cost of 1 for every error, changed by these keys in their order here."""

    rows: dict[str, Weight] = Field({}, description="A factor on the cost of missing a class.")
    columns: dict[str, Weight] = Field({}, description="A factor on the cost of wrongly naming a class.")
    cells: list[Cell] = Field([], description="Single costs.")


class Augment(Section):
    """The largest random warp, in either direction."""

    rotation: float = Field(0.0, ge=0, le=3.15, description="In radians.")
    scale: float = Field(0.0, ge=0, lt=1, description="As a share of the size.")
    shear: float = Field(0.0, ge=0, lt=1, description="As a slope.")
    shift: float = Field(0.0, ge=0, le=0.5, description="As a share of the image's side.")


# A single number is a strength, with 1 for the standard warp.
AugmentForms = Annotated[
    Annotated[Augment, MAPPING] | Annotated[float, Field(ge=0, le=5), SCALAR],
    Discriminator(lambda given: MAPPING.tag if form(given) == MAPPING.tag else SCALAR.tag),
]
# A matrix is given by class name, whole as a list of rows, or as the path of a CSV file.
UserMatrixForms = Annotated[
    Annotated[UserMatrix, MAPPING] | Annotated[Rows, LIST] | Annotated[str, SCALAR], Discriminator(form)
]
CostForms = Annotated[
    Annotated[Costs, MAPPING] | Annotated[Rows, LIST] | Annotated[str, SCALAR], Discriminator(form)
]


class Parameters(Section):
    """Any value here, at any depth, may be swept. See docs/sweep-file.md#sweeping.

    Trials that differ only in the keys from `selection` on share their trained networks.
    """

    hints: ClassVar = {
        "lr": "Did you mean 'learning_rate'?",
        "loss": "Did you mean 'objective'?",
        "augmentation": "Did you mean 'augment'?",
        "budget": "Did you mean 'max_weights'?",
        "pool": "It belongs at the top of the file.",
        "floor": "It belongs under `user_matrix`.",
        "seed": "Set `seed` at the top of the file, and `repeats` to try several.",
        "repeats": "It belongs at the top of the file.",
        "limits": "It belongs at the top of the file.",
    }

    # A key left as None takes a default that depends on the others.
    model: Annotated[str, OneOf(MODELS)] = Field("multiclass", description="See docs/pairwise.md#models.")
    network: Annotated[str, OneOf(NETWORKS, or_code=True)] | None = Field(
        None,
        description="By default `small-cnn` for images and `mlp` for tables. Write your own as "
        "`module:factory`. See docs/training.md#networks.",
    )
    network_args: dict[str, Any] | None = Field(None, description="Arguments for your own factory.")
    widths: list[Annotated[int, Field(ge=1, le=65_536)]] | None = Field(
        None, max_length=64, description="Channels or units of each layer; by default the network's own."
    )
    dropout_1: float = Field(0.0, ge=0, lt=1, description="The rate of the first dropout layer.")
    dropout_2: float = Field(0.0, ge=0, lt=1, description="The rate of the later ones.")

    optimizer: Annotated[str, OneOf(OPTIMIZERS)] = Field(
        "adamw",
        description="It brings defaults for the next six keys. "
        "See docs/training.md#optimisers-and-schedules.",
    )
    learning_rate: float | None = Field(None, gt=0, description="The schedule's highest rate.")
    weight_decay: float | None = Field(None, ge=0, description="It covers biases too.")
    schedule: Annotated[str, OneOf(SCHEDULES)] | None = Field(None, description="How the rate changes.")
    batch_size: int | None = Field(None, ge=1, le=1_000_000, description="Samples in a step.")
    epochs: int | None = Field(None, ge=1, le=100_000, description="Passes over a network's own samples.")
    loss_scale: Annotated[str, OneOf(LOSS_SCALES)] | None = Field(
        None, description="Whether a batch's objective is averaged or summed."
    )
    precision: Annotated[str, OneOf(PRECISIONS)] = Field(
        "float32", description="Of convolutions in training. See docs/training.md#precision."
    )
    objective: Annotated[str, OneOf(OBJECTIVES)] = Field(
        "cross-entropy", description="See docs/shaping.md#user-matrices."
    )
    user_matrix: UserMatrixForms | None = Field(
        None, description="By default the identity. It may also be a list of rows, or a CSV file's path."
    )
    augment: AugmentForms = Field(
        0.0, description="Random warps: a strength, or each limit. See docs/pairwise.md#training-options."
    )
    irrelevant: float = Field(
        0.0, ge=0, le=10, description="Samples of other classes for each of a pair's own."
    )
    teacher: str | None = Field(None, min_length=1, description="A sweep whose leader is distilled.")
    distill: float = Field(0.5, ge=0, le=1, description="The share of the loss that follows the teacher.")
    temperature: float = Field(2.0, gt=0, le=100, description="How far distilling softens the logits.")

    sets: int = Field(1, ge=0, le=1000, description="Candidate networks to train for each pair.")
    selection: Annotated[str, OneOf(CRITERIA)] = Field(
        "stress-loss", description="See docs/pairwise.md#selection."
    )
    top_k: int = Field(1, ge=1, le=1000, description="How many networks are averaged for each pair.")
    max_weights: int | None = Field(None, ge=1, description="A budget for all chosen networks together.")
    coupling: Annotated[str, OneOf(METHODS)] = Field(
        "wu-lin-weng", description="See docs/pairwise.md#coupling."
    )
    calibration: Annotated[str, OneOf(CALIBRATIONS)] = Field(
        "none", description="Of each pair, on validation data."
    )

    decision: Annotated[str, OneOf(("argmax", "offsets", "expected-cost"))] | None = Field(
        None,
        description="By default `argmax`; with limits or `costs`, `expected-cost`; with `offsets`, that. "
        "See docs/shaping.md#decision-rules.",
    )
    offsets: dict[str, float] | None = Field(None, description="Added to classes' log-probabilities.")
    costs: CostForms | None = Field(
        None, description="What each error costs. It may also be a list of rows, or a CSV file's path."
    )

    @field_validator("selection", mode="before")
    @classmethod
    def _refuse_the_oracle(cls, name: object) -> object:
        if isinstance(name, str) and name.startswith(("oracle", "test")):
            raise ValueError("networks are never chosen on test data. The leaderboard shows that as a bound.")
        return name
