"""A function's trials: which calls each needs, and how their reports become its record."""

import json
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from confshape.data.splits import Splits
from confshape.errors import suggest
from confshape.execution.post_processing import JobInput, JobOutput, PostProcessingJob
from confshape.execution.tasks import DatasetRef
from confshape.home import Home, digest
from confshape.results.metrics import Goal, lookup, over_repeats
from confshape.store.fit_result import TrainingStatistics
from confshape.store.result_store import ResultStore
from confshape.store.trial import Matrix
from confshape.sweep.file.space import Point
from confshape.sweep.functions.calls import FunctionTask
from confshape.sweep.functions.definition import FunctionSweep
from confshape.sweep.functions.learner import FunctionLearner
from confshape.sweep.networks.jobs import derive_seed
from confshape.sweep.running.halving import Halving
from confshape.sweep.running.plans import TrialPlan, mean_curves


class FunctionWorkload:
    """The `Workload` of a sweep that calls a function."""

    job_module = __name__

    def __init__(self, definition: FunctionSweep, splits: Splits, home: Home) -> None:
        self._definition = definition
        self.store = ResultStore(home, {})
        self.data: DatasetRef = splits.sets
        self.learner = FunctionLearner(definition.goals[0].name, definition.spec.checkpoint_every)
        # A function may read files that no hash covers, so other sweeps never reuse its results.
        data = {name: each.fingerprint for name, each in splits.sets.items()}
        self._shared = digest(definition.spec.name, definition.function.digest, data)

    def plan_trial(self, point: Point) -> TrialPlan:
        spec, parameters = self._definition.spec, self._definition.parameters(point)
        # Below 2**32, which is all that NumPy and scikit-learn take.
        seeds = [derive_seed(spec.seed, repeat) % 2**32 for repeat in range(spec.repeats)]
        calls = [
            FunctionTask(
                digest(self._shared, parameters, seed),
                self._definition.function,
                json.dumps(parameters),
                seed,
                repeat,
            )
            for repeat, seed in enumerate(seeds)
        ]
        statistics = JobInput(calls[0].key, lambda: [self.store.load_statistics(call.key) for call in calls])
        job = PostProcessingJob(
            partial(_compute_output, self._definition.goals, calls[0].function.name), [statistics]
        )
        return TrialPlan(parameters, calls, calls, job, partial(self._evaluate_rung, calls))

    def _evaluate_rung(self, calls: Sequence[FunctionTask], halving: Halving, rung: int) -> dict[str, Any]:
        found = [self.store.load_progress(call.key) for call in calls]
        for statistics in found:
            if statistics.divergence_epoch:
                return {"state": "failed", "reason": statistics.function_report["reason"]}
            if (name := halving.by[0].name) not in statistics.curves:
                return {
                    "state": "failed",
                    "reason": f"Early stopping needs the function to yield {name} each epoch.",
                }
        return halving.get_pruned_fields([statistics.curves for statistics in found], rung)


def _compute_output(
    goals: Sequence[Goal], function_name: str, repeats: Sequence[TrainingStatistics]
) -> JobOutput:
    return JobOutput(_summarize_calls(goals, function_name, repeats))


def _summarize_calls(
    goals: Sequence[Goal], function_name: str, repeats: Sequence[TrainingStatistics]
) -> dict[str, Any]:
    """Return the fields of the finished trial, from the report of each repeat's call."""
    if reason := next(filter(None, map(partial(_get_failure_reason, goals), repeats)), None):
        return {"state": "failed", "reason": reason}
    metrics = [
        {name: v for name, v in statistics.function_report["metrics"].items() if math.isfinite(v)}
        for statistics in repeats
    ]
    splits = [
        split
        for split in repeats[0].function_report["confusion"]
        if all(split in f.function_report["confusion"] for f in repeats)
    ]
    aligned = {
        split: _aligned([statistics.function_report["confusion"][split] for statistics in repeats])
        for split in splits
    }
    return {
        "state": "complete",
        "reason": None,
        **over_repeats(metrics),
        "confusion": {
            split: {"labels": labels, "counts": counts.sum(0).tolist()}
            for split, (labels, counts) in aligned.items()
        },
        "curves": mean_curves([statistics.curves for statistics in repeats]),
        "repeats": [
            {"metrics": own, "counts": {split: aligned[split][1][repeat].tolist() for split in splits}}
            | {"certificate": None, "pool": {}, "model": None}
            for repeat, own in enumerate(metrics)
        ],
        "provenance": {"device": repeats[0].device, "function": function_name},
    }


def _get_failure_reason(goals: Sequence[Goal], statistics: TrainingStatistics) -> str | None:
    if statistics.divergence_epoch:
        return statistics.function_report["reason"]
    metrics = statistics.function_report["metrics"]
    for name in (goal.name for goal in goals):
        value = lookup(metrics, statistics.function_report["confusion"], name)
        if value is None:
            hint = f" {suggest(name, metrics)}" if metrics else ""
            return f"The function reported no metric {name}.{hint}"
        if not math.isfinite(value):
            return f"The function reported {value} for {name}."
    return None


def _aligned(matrices: Sequence[Matrix]) -> tuple[list[str], np.ndarray]:
    """Repeats may have met different classes. Their matrices [repeats, classes, classes] over all of them."""
    labels = list(dict.fromkeys(label for matrix in matrices for label in matrix["labels"]))
    counts = np.zeros((len(matrices), len(labels), len(labels)), np.int64)
    for own, matrix in zip(counts, matrices, strict=True):
        places = [labels.index(label) for label in matrix["labels"]]
        own[np.ix_(places, places)] = matrix["counts"]
    return labels, counts
