"""Decision rules: from any model's log-probabilities [samples, classes] to classes, with no retraining."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from confshape.errors import InputError
from confshape.methods.calibration import Calibration, fit_calibration
from confshape.methods.correction import Correction, Table, as_table

_FORMAT = 1


@dataclass(frozen=True)
class Rule:
    """Picks the class with the highest score. It has `offsets` or `costs` [actual][predicted].

    With offsets, a score is the model's own log-probability plus the class's offset. With costs, it is
    minus the expected cost of naming the class, under the calibrated probabilities.
    """

    calibration: Calibration
    offsets: tuple[float, ...] | None = None
    costs: Table | None = None

    @property
    def kind(self) -> str:
        return "offsets" if self.costs is None else "expected-cost"

    def decide(self, log_p: np.ndarray) -> np.ndarray:
        return self.choose(self.evidence(log_p))

    def evidence(self, log_p: np.ndarray) -> np.ndarray:
        """What `choose` reads [samples, classes]. Rules of one kind and calibration can share it."""
        return self.calibration.bounded(log_p) if self.costs is None else self.probabilities(log_p)

    def choose(self, evidence: np.ndarray) -> np.ndarray:
        if self.costs is None:
            return (evidence + self.offsets).argmax(1)
        return (evidence @ np.array(self.costs)).argmin(1)

    def probabilities(self, log_p: np.ndarray) -> np.ndarray:
        """How likely each class is. Offsets and costs play no part, so the likeliest may not be chosen."""
        return self.calibration.probabilities(log_p)

    def to_json(self) -> dict[str, Any]:
        """Return the stored record. Its keys are frozen."""
        record = {
            "format": _FORMAT,
            "kind": self.kind,
            "calibration": _serialize_calibration(self.calibration),
            "offsets": self.offsets,
            "costs": self.costs,
        }
        return json.loads(json.dumps(record))

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Rule":
        if saved.get("format") != _FORMAT:
            raise InputError(
                f"This decision rule has format {saved.get('format')}, but this confshape reads {_FORMAT}."
            )
        calibration = _deserialize_calibration(_frozen(saved["calibration"]))
        return cls(calibration, _frozen(saved["offsets"]), _frozen(saved["costs"]))


def _serialize_calibration(calibration: Calibration) -> dict[str, Any]:
    correction_record = None
    if correction := calibration.correction:
        correction_record = {
            "scale": correction.scale,
            "projection": correction.projection,
            "centres": correction.centres,
            "weights": correction.weights,
        }
    return {
        "temperature": calibration.temperature,
        "bias": calibration.bias,
        "least": calibration.least,
        "correction": correction_record,
    }


def _deserialize_calibration(record: Mapping[str, Any]) -> Calibration:
    correction = None
    if stored := record["correction"]:
        correction = Correction(stored["scale"], stored["projection"], stored["centres"], stored["weights"])
    return Calibration(record["temperature"], record["bias"], record["least"], correction)


def _frozen(saved: Any) -> Any:
    if isinstance(saved, Mapping):
        return {key: _frozen(value) for key, value in saved.items()}
    return tuple(map(_frozen, saved)) if isinstance(saved, list) else saved


def offset_rule(offsets: np.ndarray) -> Rule:
    """Adds these numbers to the log-probabilities. It has seen no data, so it calibrates nothing."""
    offsets = np.asarray(offsets, dtype=np.float64)
    if offsets.ndim != 1 or not np.isfinite(offsets).all():
        raise InputError("Offsets must be finite numbers, one for each class.")
    return Rule(Calibration.identity(len(offsets)), offsets=tuple(offsets.tolist()))


def cost_rule(costs: np.ndarray, log_p: np.ndarray, y: np.ndarray) -> Rule:
    """Least expected cost, for `costs` [actual, predicted], after calibrating on this held-out data."""
    costs, classes = np.asarray(costs, dtype=np.float64), log_p.shape[1]
    if costs.shape != (classes, classes) or not np.isfinite(costs).all():
        raise InputError(f"Costs must be {classes} rows of {classes} finite numbers, one for each class.")
    return Rule(fit_calibration(log_p, y), costs=as_table(costs))
