"""From the log-odds of every pair to class probabilities: calibration of each pair, then a coupling."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import comb
from typing import Any

import numpy as np

from confshape.errors import InputError, check_choice
from confshape.methods.coupling import COUPLINGS, as_square, bounded, in_chunks, log_normalised
from confshape.methods.platt import fit_pairs
from confshape.methods.softmax import softmax
from confshape.methods.stacking import Stacker, feature_count, features, fit_stacker

_FORMAT = 1
_LEARNED = "learned"
_LEARNED_BASE = "wu-lin-weng"

METHODS: dict[str, str] = {
    **{name: coupling.summary for name, coupling in COUPLINGS.items()},
    _LEARNED: f"{_LEARNED_BASE}, corrected by a softmax regression on the pairs, fitted on held-out data",
}
CALIBRATIONS: dict[str, str] = {
    "none": "Each pair's log-odds as its networks give them",
    "temperature": "A positive scale for each pair's log-odds, fitted on held-out data",
    "platt": "A positive scale and a shift for each pair's log-odds, fitted on held-out data",
}


@dataclass(frozen=True, eq=False)
class Combiner:
    """Couples log_odds * scale + shift, each [pairs]. The `stacker` belongs to the learned coupling."""

    classes: int
    coupling: str = "wu-lin-weng"
    scale: np.ndarray | None = None
    shift: np.ndarray | None = None
    stacker: Stacker | None = None

    def __post_init__(self) -> None:
        check_choice("coupling", self.coupling, METHODS)
        if not isinstance(self.classes, int | np.integer) or self.classes < 2:
            raise InputError(f"Coupling needs a whole number of at least 2 classes, not {self.classes!r}.")
        if (self.coupling == _LEARNED) != (self.stacker is not None):
            raise InputError("The learned coupling, and no other, has fitted weights.")
        for name, (values, shape) in self._fitted().items():
            if np.shape(values) != shape or not np.isfinite(values).all():
                raise InputError(f"The combiner's {name} must be finite numbers of shape {shape}.")

    def _fitted(self) -> dict[str, tuple[Any, tuple[int, ...]]]:
        """The numbers that it holds, each with the shape that it should have."""
        by_pair = (comb(self.classes, 2),)
        held: dict[str, tuple[Any, tuple[int, ...]]] = {
            "scale": (self.scale, by_pair),
            "shift": (self.shift, by_pair),
        }
        if self.stacker is not None:
            held["learned_scale"] = self.stacker.scale, ()
            held["learned_weights"] = self.stacker.weights, (feature_count(self.classes), self.classes)
            held["learned_bias"] = self.stacker.bias, (self.classes,)
        return {name: each for name, each in held.items() if each[0] is not None}

    @property
    def weights(self) -> int:
        """How many numbers were fitted."""
        return sum(np.size(values) for values, _ in self._fitted().values())

    def log_p(self, log_odds: np.ndarray) -> np.ndarray:
        """[samples, pairs] -> finite, normalised log-probabilities, float64 [samples, classes]."""
        return in_chunks(self.log_p_at_once, log_odds, self.classes)

    def log_p_at_once(self, log_odds: np.ndarray) -> np.ndarray:
        """`log_p` without chunks, as the ONNX writer traces it. It holds classes ** 2 numbers a sample."""
        log_odds = self.calibrated(log_odds)
        coupling = COUPLINGS[self.coupling if self.stacker is None else _LEARNED_BASE]
        log_p = log_normalised(coupling.couple(as_square(log_odds, self.classes))).T
        if self.stacker is None:
            return log_p
        return log_normalised(softmax(self.stacker.scores(log_p, features(log_odds, self.classes)).T)).T

    def calibrated(self, log_odds: np.ndarray) -> np.ndarray:
        log_odds = bounded(log_odds)
        scaled = log_odds if self.scale is None else log_odds * self.scale
        return scaled if self.shift is None else scaled + self.shift

    def to_json(self) -> dict[str, Any]:
        fitted = {name: np.asarray(values).tolist() for name, (values, _) in self._fitted().items()}
        return {"format": _FORMAT, "classes": int(self.classes), "coupling": self.coupling, "fitted": fitted}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Combiner":
        if saved["format"] != _FORMAT:
            raise InputError(
                f"This combiner has format {saved['format']}, but this confshape reads {_FORMAT}."
            )
        fitted = {name: np.array(values, np.float64) for name, values in dict(saved["fitted"]).items()}
        stacker = None
        if saved["coupling"] == _LEARNED:
            scale, weights, bias = (fitted.pop(f"learned_{name}") for name in ("scale", "weights", "bias"))
            stacker = Stacker(scale.item(), weights, bias)
        if unknown_keys := fitted.keys() - {"scale", "shift"}:
            raise InputError(f"The combiner has unknown fitted values: {sorted(unknown_keys)}.")
        return cls(saved["classes"], saved["coupling"], fitted.get("scale"), fitted.get("shift"), stacker)


def needs_fitting(coupling: str, calibration: str) -> bool:
    return coupling == _LEARNED or calibration != "none"


def fit_combiner(
    coupling: str,
    calibration: str,
    classes: int,
    log_odds: np.ndarray | None = None,
    y: np.ndarray | None = None,
) -> Combiner:
    """Takes held-out `log_odds` [samples, pairs] and their actual classes, if `needs_fitting` says so."""
    check_choice("calibration", calibration, CALIBRATIONS)
    combiner = Combiner(classes, _LEARNED_BASE if coupling == _LEARNED else coupling)
    if not needs_fitting(coupling, calibration):
        return combiner
    if log_odds is None or y is None:
        raise InputError(f"Coupling {coupling!r} with calibration {calibration!r} needs held-out data.")
    if log_odds.shape != (len(y), comb(classes, 2)):
        raise InputError(
            f"Log-odds of shape {log_odds.shape} do not fit {len(y)} samples of {classes} classes."
        )
    if calibration != "none":
        scale, shift = fit_pairs(log_odds, y, classes, shifted=calibration == "platt")
        combiner = replace(combiner, scale=scale, shift=shift)
    if coupling != _LEARNED:
        return combiner
    inputs = in_chunks(lambda some: features(combiner.calibrated(some), classes), log_odds, classes)
    return replace(combiner, coupling=coupling, stacker=fit_stacker(combiner.log_p(log_odds), inputs, y))
