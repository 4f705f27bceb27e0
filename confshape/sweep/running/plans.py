"""What the coordinator needs to know of a trial, whether it trains networks or calls a function."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from confshape.execution.post_processing import PostProcessingJob
from confshape.execution.tasks import DatasetRef, FitTask, Learner
from confshape.store.result_store import ResultStore
from confshape.sweep.file.space import Point

if TYPE_CHECKING:
    from confshape.sweep.running.halving import Halving


@dataclass(frozen=True)
class TrialPlan:
    """The work of one trial.

    Attributes:
        parameters: The trial's parameters, with defaults filled in.
        tasks: All tasks that the trial needs.
        ranked_tasks: The tasks by which early stopping ranks it.
        post_processing: Computes the fields of the finished trial from the stored results of `tasks`.
        evaluate_rung: Returns the fields that the trial gets if it is stopped at a rung. It reads the store.
    """

    parameters: dict[str, Any]
    tasks: Sequence[FitTask]
    ranked_tasks: Sequence[FitTask]
    post_processing: PostProcessingJob
    evaluate_rung: Callable[["Halving", int], dict[str, Any]]


class Workload(Protocol):
    """Turns the points of a search into plans, for one kind of sweep.

    Attributes:
        store: Holds the results of the tasks.
        data: The splits that the learner reads.
    """

    store: ResultStore
    data: DatasetRef

    @property
    def learner(self) -> Learner[Any]:
        """The learner of all planned tasks."""

    @property
    def job_module(self) -> str:
        """The module that workers import for expensive post-processing."""

    def plan_trial(self, point: Point) -> TrialPlan:
        """Return the plan of the trial at `point`, or raise `InputError` if its parameters conflict."""


def mean_curves(curves: Sequence[Mapping[str, Sequence[float]]]) -> dict[str, list[float]]:
    """Return the mean of each curve that all have, up to the first epoch that is missing or not finite."""
    means = {}
    shared_names = [name for name in curves[0] if all(name in task_curves for task_curves in curves)]
    for name in shared_names:
        epoch_count = min(len(task_curves[name]) for task_curves in curves)
        mean = np.mean([task_curves[name][:epoch_count] for task_curves in curves], axis=0)
        means[name] = mean[np.logical_and.accumulate(np.isfinite(mean))].tolist()
    return means
