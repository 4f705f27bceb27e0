"""The result of one fit task, as workers return it and the result store persists it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class TrainingStatistics:
    """Measurements from the training of one task.

    Attributes:
        device: Name of the device that ran the task.
        curves: Each learning curve's value after epoch 1, 2, ...
        divergence_epoch: The epoch in which values became non-finite, or None. A diverged task has no
            weights and no logits. A function call that failed is recorded as diverged in epoch 1.
        train_error: Error rate on the task's training samples, after the last epoch and without dropout.
        train_loss: Loss on the same samples.
        stress_loss: Loss on warped copies of the same samples, or None if it was not measured.
        function_report: For a function call, its `metrics` and `confusion`, or the `reason` why it failed.
    """

    device: str
    curves: dict[str, list[float]] = field(default_factory=dict)
    divergence_epoch: int | None = None
    train_error: float = 0.0
    train_loss: float = 0.0
    stress_loss: float | None = None
    function_report: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class FitResult:
    """The output of one fit task.

    Attributes:
        key: The task's store key.
        statistics: None if the task only predicted with stored weights.
        weights: The fitted state. Empty if the task only predicted, or failed.
        logits: For each split, the scores as [samples, outputs].
    """

    key: str
    statistics: TrainingStatistics | None
    weights: Arrays
    logits: Arrays


def serialize_statistics(statistics: TrainingStatistics) -> dict[str, Any]:
    """Return the JSON record of `statistics`. Its keys are frozen: they are format 1 of a result file."""
    return {
        "device": statistics.device,
        "curves": statistics.curves,
        "diverged": statistics.divergence_epoch,
        "train_error": statistics.train_error,
        "train_loss": statistics.train_loss,
        "stress_loss": statistics.stress_loss,
        "report": statistics.function_report,
    }


def deserialize_statistics(record: Mapping[str, Any]) -> TrainingStatistics:
    """Invert `serialize_statistics`.

    Raises:
        KeyError: If `record` lacks a key.
    """
    return TrainingStatistics(
        device=record["device"],
        curves=record["curves"],
        divergence_epoch=record["diverged"],
        train_error=record["train_error"],
        train_loss=record["train_loss"],
        stress_loss=record["stress_loss"],
        function_report=record["report"],
    )
