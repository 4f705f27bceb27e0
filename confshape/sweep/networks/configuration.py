"""From a trial's parameters to what they mean: networks to train, and a way to decide."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from confshape.data.splits import Outline
from confshape.methods.budget import check_budget
from confshape.methods.combining import needs_fitting
from confshape.methods.limits import DEFAULT_KIND
from confshape.methods.objectives import USES_MATRIX
from confshape.methods.reading import Reading
from confshape.methods.selection import CRITERIA
from confshape.sweep.file.schema import Fault, located, validate
from confshape.sweep.file.space import ROOT
from confshape.sweep.networks.matrices import Matrices
from confshape.sweep.networks.parameters import MODELS, PAIRWISE_KEYS, RULE_KEYS, Augment, Parameters
from confshape.training.architectures import NETWORKS, Architecture, canonical_arguments, family_of
from confshape.training.config import STANDARD_WARP, Member, Recipe, Warp
from confshape.training.optimizers import OPTIMIZERS
from confshape.usercode import Code

_RECIPE_KEYS = ("optimizer", "schedule", "batch_size", "epochs", "objective", "loss_scale")
_MEMBER_KEYS = ("weight_decay", "dropout_1", "dropout_2", "irrelevant", "distill", "temperature")
MAX_WEIGHTS = 500_000_000


@dataclass(frozen=True)
class Training:
    """The first stage of a trial. Trials that agree on it share their networks."""

    reading: Reading
    recipe: Recipe
    # What its networks have in common: all but their classes and seeds.
    member: Member
    # The name of the sweep whose leader teaches.
    teacher: str | None


@dataclass(frozen=True, eq=False)
class Configuration:
    # Every parameter that has an effect, with its default filled in.
    parameters: dict[str, Any]
    training: Training
    is_pairwise: bool
    sets: int
    selection: str
    top_k: int
    max_weights: float
    coupling: str
    calibration: str
    decision: str
    # The user's own numbers for the decision rule. Without them, it is fitted to the limits.
    offsets: np.ndarray | None
    costs: np.ndarray | None

    @property
    def follows_limits(self) -> bool:
        return self.decision != "argmax" and self.offsets is None and self.costs is None


@dataclass
class Resolver:
    """Reads trials' parameters against one sweep's data."""

    data: Outline
    has_limits: bool
    has_pool: bool
    matrices: Matrices
    find_code: Callable[[str], Code]

    def resolve(self, tree: Any) -> Configuration:
        given = validate(Parameters, tree, ROOT)
        values = self._with_defaults(given)
        idle = set(self._idle(values))
        self._check_second_stage(given, values, idle)
        matrix = None if given.user_matrix is None else self.matrices.user_matrix(given.user_matrix)
        offsets = None if given.offsets is None else self.matrices.offsets(given.offsets)
        costs = None if given.costs is None else self.matrices.costs(given.costs)
        used = {key: value for key, value in values.items() if key not in idle and value is not None}
        member = Member(
            classes=(),
            seed=0,
            learning_rate=values["learning_rate"],
            user_matrix=tuple(map(tuple, matrix.tolist()))
            if matrix is not None and "user_matrix" in used
            else None,
            **{key: float(used[key]) for key in _MEMBER_KEYS if key in used},  # type: ignore[arg-type]
        )
        return Configuration(
            parameters=used,
            training=Training(
                MODELS[given.model], self._recipe(given, values, idle), member, used.get("teacher")
            ),
            is_pairwise=given.model != "multiclass",
            sets=used.get("sets", 1),
            selection=values["selection"],
            top_k=given.top_k,
            max_weights=used.get("max_weights", math.inf),
            coupling=given.coupling,
            calibration=given.calibration,
            decision=values["decision"],
            offsets=None if "offsets" in idle else offsets,
            costs=None if "costs" in idle else costs,
        )

    def _with_defaults(self, given: Parameters) -> dict[str, Any]:
        network = given.network or ("small-cnn" if len(self.data.shape) == 3 else "mlp")
        decision = DEFAULT_KIND if self.has_limits else "argmax"
        if given.offsets is not None or given.costs is not None:
            decision = "expected-cost" if given.offsets is None else "offsets"
        defaults = {"network": network, "widths": list(family_of(network).widths), "decision": decision}
        defaults |= OPTIMIZERS[given.optimizer].defaults
        return {
            key: defaults.get(key) if value is None else value for key, value in given.model_dump().items()
        }

    def _idle(self, values: dict[str, Any]) -> Iterator[str]:
        """The parameters that the others leave without effect."""
        family = family_of(values["network"])
        yield from {"dropout_1", "dropout_2"} - set(family.dropouts)
        if not family.widths:
            yield "widths"
        if not family.smallest_side:
            yield "precision"
        if values["network"] in NETWORKS:
            yield "network_args"
        if values["model"] == "multiclass":
            yield from ("sets", *PAIRWISE_KEYS)
        elif not values["sets"]:
            yield from set(values) - {"model", "sets", *PAIRWISE_KEYS, *RULE_KEYS}
        if MODELS[values["model"]] == "classes" or len(self.data.labels) == 2:
            yield "irrelevant"
        if values["teacher"] is None:
            yield from ("distill", "temperature")
        if values["objective"] not in USES_MATRIX:
            yield "user_matrix"
        if values["decision"] != "offsets":
            yield "offsets"
        if values["decision"] != "expected-cost":
            yield "costs"

    def _check_second_stage(self, given: Parameters, values: dict[str, Any], idle: set[str]) -> None:
        decision = values["decision"]
        fitted = {
            "selection": CRITERIA[given.selection].needs_validation,
            "coupling": needs_fitting(given.coupling, "none"),
            "calibration": needs_fitting(given.coupling, given.calibration),
        }
        for key in fitted:
            if fitted[key] and key not in idle and "validation" not in self.data.counts:
                raise Fault((*ROOT, key), f"{values[key]} needs `data.validation` above 0.")
        if "sets" not in idle and not given.sets and not self.has_pool:
            raise Fault(
                (*ROOT, "sets"), "with no sets of its own, a sweep needs `pool` to name other sweeps."
            )
        if given.user_matrix is not None and "objective" not in given.model_fields_set:
            cause = "the default objective, cross-entropy, ignores it. Add `objective: confusion`."
            raise Fault((*ROOT, "user_matrix"), cause)
        if given.decision is None and given.offsets is not None and given.costs is not None:
            raise Fault((*ROOT, "costs"), "`offsets` and `costs` are two rules; choose with `decision`.")
        numbers = {"offsets": "offsets", "expected-cost": "costs"}.get(decision)
        if numbers and values[numbers] is None and not self.has_limits:
            raise Fault((*ROOT, "decision"), f"{decision} needs `{numbers}`, or `limits` to be fitted to.")
        if decision == "expected-cost" and "validation" not in self.data.counts:
            cause = "expected-cost calibrates on held-out data, so it needs `data.validation` above 0."
            raise Fault((*ROOT, "costs"), cause)

    def _recipe(self, given: Parameters, values: dict[str, Any], idle: set[str]) -> Recipe:
        pairs = math.comb(len(self.data.labels), 2)
        outputs = {"pair": 2, "heads": pairs, "classes": len(self.data.labels)}[MODELS[given.model]]
        if outputs < 2:
            raise Fault(
                (*ROOT, "model"), "a trunk needs three classes to be shared; for two, use `pairwise`."
            )
        network = values["network"]
        usual = family_of(network).widths
        widths = tuple(values["widths"]) if usual else ()
        place = (*ROOT, "network" if widths == usual else "widths")
        with located(place):
            own = (
                ()
                if network in NETWORKS
                else (self.find_code(network), canonical_arguments(given.network_args or {}))
            )
            architecture = Architecture(network, widths, self.data.shape, outputs, *own)
        if architecture.weights > MAX_WEIGHTS:
            raise Fault(place, f"{architecture.weights:,} weights; a network may have {MAX_WEIGHTS:,}.")
        if given.max_weights and given.model != "multiclass" and not self.has_pool:
            with located((*ROOT, "max_weights")):
                check_budget(
                    architecture.weights * (pairs if given.model == "pairwise" else 1), given.max_weights
                )
        if _warp(given.augment) and not self.data.is_bytes:
            raise Fault((*ROOT, "augment"), "only images with pixels from 0 to 255 can be warped.")
        shared = {key: values[key] for key in _RECIPE_KEYS}
        if "precision" not in idle:
            shared["precision"] = given.precision
        return Recipe(
            architecture, **shared, warp=_warp(given.augment), pair_heads=given.model == "shared-trunk"
        )


def _warp(given: Augment | float) -> Warp | None:
    warp = Warp(**given.model_dump()) if isinstance(given, Augment) else STANDARD_WARP.times(given)
    return warp if any(vars(warp).values()) else None
