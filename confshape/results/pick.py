"""What `pick` found: which model, why, and whether its lead is real."""

from dataclasses import dataclass
from typing import Any

from confshape.methods.comparison import Comparison
from confshape.store.trial import Matrix


@dataclass(frozen=True)
class Place:
    """One pair of classes in a pairwise model. Scores are the selection criterion's, and lower is better."""

    first: str
    second: str
    # Where each chosen network comes from, with its score.
    chosen: dict[str, float]
    # The best score among the networks that were not chosen.
    next_best: float | None
    test_error: float

    def to_json(self) -> dict[str, Any]:
        """Return the record in `--json` and in an export's provenance. Its keys are frozen."""
        return {
            "first": self.first,
            "second": self.second,
            "chosen": self.chosen,
            "next_best": self.next_best,
            "test_error": self.test_error,
        }


@dataclass(frozen=True)
class Lead:
    """The picked model against another trial, on the same validation samples."""

    rival: int
    metric: str
    comparison: Comparison

    def to_json(self) -> dict[str, Any]:
        """Return the record in `--json` and in an export's provenance. Its keys are frozen."""
        return {
            "rival": self.rival,
            "metric": self.metric,
            "is_real": self.comparison.is_real,
            "only_first": self.comparison.only_first,
            "only_second": self.comparison.only_second,
            "p_value": self.comparison.p_value,
        }

    def describe(self) -> str:
        found = self.comparison
        if not found.only_first and not found.only_second:
            return f"It makes the same mistakes as trial {self.rival}."
        side = "ahead of" if found.only_first < found.only_second else "behind"
        verdict = f"It is really {side}" if found.is_real else "It cannot be told apart from"
        return (
            f"{verdict} trial {self.rival} on {self.metric}. Where only one of them errs, a repeat has "
            f"{round(found.only_first, 1):g} mistakes against that trial's {round(found.only_second, 1):g} "
            f"(paired test, p = {found.p_value:.2g})."
        )


@dataclass(frozen=True)
class Pick:
    sweep: str
    trial: int
    repeat: int
    # None for a model that was chosen afresh, since no run describes it.
    run_id: str | None
    why: str
    parameters: dict[str, Any]
    # Of this repeat alone.
    metrics: dict[str, float]
    confusion: dict[str, Matrix]
    limits: list[dict[str, Any]]
    lead: Lead | None
    places: list[Place]
    out: str | None = None
    # The model's address in MLflow's registry.
    registered: str | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the record in `--json` and in an export's provenance. Its keys are frozen."""
        return {
            "sweep": self.sweep,
            "trial": self.trial,
            "repeat": self.repeat,
            "run_id": self.run_id,
            "why": self.why,
            "parameters": self.parameters,
            "metrics": self.metrics,
            "confusion": self.confusion,
            "limits": self.limits,
            "lead": self.lead and self.lead.to_json(),
            "places": [selection.to_json() for selection in self.places],
            "out": self.out,
            "registered": self.registered,
        }
