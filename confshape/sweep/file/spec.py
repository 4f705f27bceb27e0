"""The keys of a sweep file, apart from those under `parameters`."""

import re
import unicodedata
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    PlainSerializer,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from confshape.sweep.file.schema import LIST, MAPPING, OneOf, Section, form
from confshape.sweep.file.source import typed
from confshape.sweep.networks.parameters import Parameters
from confshape.usercode import Code

# A built-in name, or a path.
SetName = Annotated[str, Field(min_length=1)]


def _as_list(given: Any) -> Any:
    return given if isinstance(given, list) else [] if given is None else [given]


Names = Annotated[list[str], BeforeValidator(_as_list, json_schema_input_type=list[str] | str | None)]


def _as_seconds(given: Any) -> Any:
    found = re.fullmatch(r"([\d.]+) *(s|m|min|h|d)", str(given))
    if not found:
        raise ValueError(f"expected a time with its unit, such as 90s, 30m, 1.5h or 2d, not {given!r}.")
    return float(found[1]) * {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}[found[2]]


Seconds = Annotated[
    float,
    BeforeValidator(_as_seconds, json_schema_input_type=str),
    Field(gt=0),
    PlainSerializer(lambda time: f"{time:f}s"),
]


Side = Annotated[int, Field(ge=1, le=4096)]


class Data(Section):
    """What to train and test on. See docs/data.md."""

    train: SetName = Field(description="A built-in name, or a path from the sweep file's folder.")
    test: SetName | None = Field(
        None, description="By default the training set's own test part, or else a fixed fifth of it."
    )
    classes: list[str] | None = Field(
        None, description='The classes to keep; by default all. `4` and `"4"` name the same class.'
    )
    validation: float | None = Field(
        None,
        ge=0,
        lt=1,
        description="The share held out: by default 0.1, and with limits 0.2. "
        "With 0, a grid runs and reports, but no trial is named the best.",
    )
    split_seed: int = Field(
        0, ge=0, lt=2**63, description="Apart from `seed`, so that sweeps with other seeds can share a pool."
    )
    max_train: int | None = Field(None, ge=2, description="A cap on the number of training samples.")
    also_test: Names = Field([], description="Independent sets, on which every trial is scored too.")
    reframe: bool = Field(
        True, description="Redraw other sets' digits in the training set's frame. See docs/data.md#frames."
    )
    label: str | None = Field(None, description="A table's column of classes, unless it is called `label`.")
    group: str | None = Field(
        None, description="What keeps one writer or patient in one split. See docs/data.md#groups."
    )
    ignore: Names = Field([], description="Columns that no network reads.")
    categorical: Names = Field([], description="Columns of categories that look like numbers or ids.")
    decimal: Annotated[str, OneOf((".", ","))] | None = Field(
        None,
        description="The decimal mark of every file. By default, what the columns that a network reads show.",
    )
    pixel_max: float | None = Field(
        None, gt=0, description="The value of a full pixel in arrays and tables; by default what they show."
    )
    size: tuple[Side, Side] | None = Field(
        None,
        description="The side, or `[height, width]`, that images are brought to. With it, a table's columns "
        "are the pixels of grey images, row by row. See docs/data.md#images.",
    )

    @field_validator("size", mode="before", json_schema_input_type=int | tuple[int, int] | None)
    @classmethod
    def _accept_one_side(cls, given: Any) -> Any:
        return (given, given) if isinstance(given, str) else given


class Metric(Section):
    """What the sweep is aimed at. The name may stand alone. See docs/sweep-file.md#metrics."""

    bare: ClassVar = "name"

    name: str = Field("validation/error", description="Never a metric of test or training data.")
    goal: Annotated[str, OneOf(("minimize", "maximize"))] | None = Field(
        None, description="By default, what the name implies."
    )


class Resources(Section):
    """What each worker reserves. A worker trains one batch of networks, or makes one call, at a time."""

    gpu: float | None = Field(
        None,
        ge=0,
        le=1,
        description="A worker's fraction of a GPU; by default `auto`. See docs/cluster.md#gpus.",
    )
    cpu: int = Field(
        1, ge=1, description="Cores for each worker. Thin networks use one, so raise it only for wide ones."
    )
    accelerator: str | None = Field(None, description="A Ray accelerator type, such as `A100`.")
    max_gpus: int | None = Field(None, ge=0, description="A cap for the whole sweep.")
    max_cpus: int | None = Field(None, ge=1, description="A cap for the whole sweep.")

    @field_validator("gpu", mode="before", json_schema_input_type=float | Literal["auto"] | None)
    @classmethod
    def _read_auto(cls, given: Any) -> Any:
        return None if given == "auto" else given

    @model_validator(mode="after")
    def _check_caps(self) -> Self:
        if self.cpu > (self.max_cpus or self.cpu) or (self.gpu and self.max_gpus == 0):
            raise ValueError("a single worker asks for more than max_cpus or max_gpus allows.")
        return self


class ErrorLimit(Section):
    """With both classes, it limits one cell: the share of `actual` that is called `predicted`."""

    hints: ClassVar = {"true": "Did you mean 'actual'?"}

    actual: str | None = Field(None, description="Limits the share of this class that is missed.")
    predicted: str | None = Field(None, description="Limits the share of other classes that get this name.")
    max: float = Field(gt=0, lt=1, description="The largest share that you accept.")

    @model_validator(mode="after")
    def _check_part(self) -> Self:
        if self.actual is None and self.predicted is None:
            raise ValueError("a limit needs `actual`, `predicted` or both.")
        if self.actual == self.predicted:
            raise ValueError("`actual` and `predicted` name the same class, and that cell holds no errors.")
        return self


class EarlyTerminate(Section):
    """The type may stand alone: `early_terminate: halving`."""

    bare: ClassVar = "type"
    hints: ClassVar = {"min_iter": "Did you mean 'min_epochs'?"}

    type: Annotated[str, OneOf(("halving",))] = Field("halving", description="Successive halving.")
    min_epochs: int = Field(3, ge=1, description="How long every trial trains.")
    eta: int = Field(3, ge=2, description="One in so many trials goes on, for so many times as long.")


class Spec(Section):
    """Only `name` and `data.train` are required."""

    hints: ClassVar = dict.fromkeys(Parameters.model_fields, "It belongs under `parameters`.") | {
        "metrics": "Did you mean 'metric'?",
        "dataset": "Did you mean 'data'?",
        "num_samples": "Did you mean 'run_cap'?",
        "n_trials": "Did you mean 'run_cap'?",
    }

    name: str = Field(
        min_length=1, max_length=200, description="The sweep, and its MLflow experiment. One line of text."
    )
    description: str | None = Field(None, description="Your own notes.")
    data: Data | None = Field(None, description="Required, unless the sweep has a `function`.")
    function: str | None = Field(
        None,
        description="`module:name`, swept in place of networks. See docs/own-code.md#trial-functions.",
    )
    method: Annotated[str, OneOf(("grid", "random", "bayes"))] = Field(
        "grid", description="`bayes` is Optuna's TPE. No point is tried twice."
    )
    run_cap: int | None = Field(
        None, ge=1, le=100_000, description="The most trials to run: by default a whole grid, and else 40."
    )
    wave: int | None = Field(
        None,
        ge=1,
        le=100_000,
        description="Runs the trials in waves of this size, and waits for each, so that the search and early "
        "stopping repeat exactly on any hardware. By default nothing waits. See docs/sweep-file.md#waves.",
    )
    metric: Annotated[
        Annotated[Metric, MAPPING] | Annotated[list[Metric], Field(min_length=1), LIST],
        Discriminator(lambda given: LIST.tag if form(given) == LIST.tag else MAPPING.tag),
    ] = Field(Metric(), description="A list makes a Pareto sweep. See docs/shaping.md#pareto-sweeps.")
    repeats: int = Field(1, ge=1, le=1000, description="Seeds for each trial. The search sees their mean.")
    seed: int = Field(
        0,
        ge=0,
        lt=2**63,
        description="For the search and the networks. All trials use the same seeds, so they pair up.",
    )
    resources: Resources = Field(Resources(), description="What a worker and the whole sweep may use.")
    early_terminate: EarlyTerminate | None = Field(
        None, description="Stops the worst trials early. See docs/durability.md#early-stopping."
    )
    max_time: Seconds | None = Field(
        None, description="A budget for each run, such as `2h`. See docs/durability.md#a-time-budget."
    )
    trial_timeout: Seconds | None = Field(
        None, description="Fails a trial that runs longer, such as `30m`. See docs/durability.md#timeouts."
    )
    checkpoint_every: Seconds = Field(
        30.0,
        json_schema_extra={"default": "30s"},
        description="A time with its unit. See docs/durability.md#continuing.",
    )
    limits: Annotated[list[ErrorLimit], BeforeValidator(_as_list)] = Field(
        [], max_length=200, description="The error rates that you accept. See docs/shaping.md#limits."
    )
    confidence: float = Field(0.95, ge=0.5, lt=1, description="With which all limits hold together.")
    pool: Names = Field(
        [], description="Sweeps whose networks are candidates too. See docs/pairwise.md#pools."
    )
    parameters: dict[str, Any] | None = Field(None, description="What each trial trains, and how it decides.")
    # The user's code under its name. A stored sweep carries it; a sweep file leaves it to be found.
    code: SkipJsonSchema[dict[str, Code]] = Field({})

    @field_validator("parameters")
    @classmethod
    def _type_what_has_no_schema(cls, given: dict[str, Any] | None, info: ValidationInfo) -> Any:
        if info.data.get("function"):
            return typed(given)
        return given and {key: typed(each) if key == "network_args" else each for key, each in given.items()}

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if (
            any(unicodedata.category(each) in ("Cc", "Cs", "Zl", "Zp") for each in name)
            or name != name.strip()
        ):
            raise ValueError("a name must be one line of visible text, with no space at either end.")
        return name

    @property
    def held_out(self) -> float:
        """The share of the training data that no network trains on."""
        if self.data and self.data.validation is not None:
            return self.data.validation
        return 0.2 if self.limits else 0.1
