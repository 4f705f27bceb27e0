"""The record of one trial, from which leaderboards, searches and MLflow runs are all made."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

TrialState = Literal["pending", "running", "complete", "failed", "pruned", "interrupted"]


class Matrix(TypedDict):
    """A confusion matrix. Rows are actual classes and columns predicted ones, both in `labels` order."""

    labels: list[str]
    counts: list[list[int]]


@dataclass(frozen=True)
class Trial:
    """One configuration. Metrics are means over its repeats, and counts are sums."""

    number: int
    parameters: dict[str, Any]
    state: TrialState = "pending"
    # The search's coordinates: each swept parameter's dotted name, with its value.
    point: dict[str, Any] = field(default_factory=dict)
    run_id: str | None = None
    # Seconds since the Unix epoch.
    started: float | None = None
    ended: float | None = None
    # Why the trial failed, or was stopped early.
    reason: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    # Each metric's sample standard deviation over the repeats; empty for a single repeat.
    spread: dict[str, float] = field(default_factory=dict)
    confusion: dict[str, Matrix] = field(default_factory=dict)
    # By how much the trial breaks each limit on validation data, as a share of it; met when at most 0.
    excess: list[float] = field(default_factory=list)
    # With early stopping: its score at each rung that it reached, under the rung's epoch.
    rungs: dict[str, list[float]] = field(default_factory=dict)
    # Each learning curve's value after epoch 1, 2, ...
    curves: dict[str, list[float]] = field(default_factory=dict)
    # Per repeat: its counts, its main metrics, and the stored networks and decision rule of its model.
    repeats: list[dict[str, Any]] = field(default_factory=list)
    # Library versions, seed, data hashes and device.
    provenance: dict[str, str] = field(default_factory=dict)

    @property
    def finished(self) -> bool:
        return self.state in ("complete", "failed", "pruned")

    @property
    def main_split(self) -> str | None:
        """The split that shows best what it confuses: one that had no say in choosing it."""
        return "test" if "test" in self.confusion else next(iter(self.confusion), None)

    def is_comparable(self, other: "Trial", split: str) -> bool:
        """Whether both have a matrix of this split, over the same classes."""
        first, second = self.confusion.get(split), other.confusion.get(split)
        return first is not None and second is not None and first["labels"] == second["labels"]

    @property
    def breach(self) -> float:
        """Zero for a trial within the limits on validation data; otherwise how far outside it is."""
        return sum(max(0.0, excess) for excess in self.excess)


# The stored key of each field of `Trial`. The values are frozen: to rename a field, change only its key here.
_RECORD_KEYS = {
    "number": "number",
    "parameters": "parameters",
    "state": "state",
    "point": "point",
    "run_id": "run_id",
    "started": "started",
    "ended": "ended",
    "reason": "reason",
    "metrics": "metrics",
    "spread": "spread",
    "confusion": "confusion",
    "excess": "excess",
    "rungs": "rungs",
    "curves": "curves",
    "repeats": "repeats",
    "provenance": "provenance",
}
_FIELD_NAMES = {record_key: field_name for field_name, record_key in _RECORD_KEYS.items()}


def serialize_trial_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the JSON record of some or all fields of a trial, which are given by field name.

    Raises:
        KeyError: If a field has no stored key.
    """
    return {_RECORD_KEYS[name]: value for name, value in fields.items()}


def deserialize_trial(record: Mapping[str, Any]) -> Trial:
    """Return the trial in `record`. Fields that `record` lacks have their defaults.

    Raises:
        KeyError: If `record` has an unknown key.
        TypeError: If `record` lacks the trial's number or parameters.
    """
    return Trial(**{_FIELD_NAMES[key]: value for key, value in record.items()})
