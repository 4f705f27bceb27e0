"""Train tasks in the calling process, without Ray."""

from collections.abc import Iterable
from contextlib import closing
from typing import Any

from confshape.execution.in_process import InProcessExecutor
from confshape.execution.resources import ResourceConfig
from confshape.execution.task_scheduler import SchedulerConfig, SchedulerListener, TaskScheduler
from confshape.execution.tasks import DatasetRef, FitTask, Learner
from confshape.store.result_store import ResultStore


def run_tasks_in_process(
    tasks: Iterable[FitTask],
    learner: Learner[Any],
    data: DatasetRef,
    store: ResultStore,
    use_gpu: bool = False,
    thread_count: int = 1,
) -> None:
    """Add the missing results of `tasks` to `store`. A learner's exceptions propagate.

    Args:
        tasks: The tasks whose final results are needed.
        learner: Fits `tasks`.
        data: The splits that `learner` reads.
        store: Holds the results.
        use_gpu: Train on CUDA if it is available.
        thread_count: The number of CPU threads for training.
    """
    executor = InProcessExecutor({"CPU": thread_count, "GPU": int(use_gpu)}, raise_errors=True)
    config = SchedulerConfig(ResourceConfig(cpu=thread_count, gpu=int(use_gpu)))
    with closing(
        TaskScheduler(learner, data, store, executor.connect, config, SchedulerListener())
    ) as scheduler:
        scheduler.request(0, tasks)
        while scheduler.has_work:
            scheduler.step()
