"""The learner that calls the user's function."""

import importlib
import inspect
import math
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from confshape.data.dataset import Dataset
from confshape.errors import InputError
from confshape.execution.failures import FailureKind, TaskFailure, classify_error
from confshape.execution.tasks import (
    PROGRESS_INTERVAL_SECONDS,
    DatasetRef,
    Device,
    ProgressMessage,
    TaskBatch,
)
from confshape.store.fit_result import Arrays, FitResult, TrainingStatistics
from confshape.store.result_store import TRAINED
from confshape.store.trial import Matrix
from confshape.sweep.functions import results, state
from confshape.sweep.functions.calls import FunctionTask, is_required
from confshape.usercode import signature_of


@dataclass
class Context:
    """What a trial function gets beside its parameters."""

    seed: int
    repeat: int
    # The sweep's splits, if it has `data`. The arrays are shared with other trials, and read-only.
    data: dict[str, Dataset]
    device: str
    # Values left here before a yield come back when the function is resumed, after `epoch` yields.
    state: dict[str, Any] = field(default_factory=dict)
    epoch: int = 0


@dataclass
class FunctionLearner:
    """The `Learner` whose task is one call of the user's function.

    Attributes:
        metric_name: The metric that a bare number stands for.
        checkpoint_seconds: The interval between checkpoints of a function that keeps state.
    """

    metric_name: str
    checkpoint_seconds: float = math.inf
    supports_stacking = False
    _device_type = "cpu"

    def get_batch_key(self, task: FunctionTask) -> str:
        return task.key

    def get_sort_key(self, task: FunctionTask) -> tuple[int, ...]:
        return ()

    def get_max_batch_size(self, task: FunctionTask, device: Device) -> int:
        return 1

    def estimate_duration(self, task: FunctionTask, device_type: str) -> float:
        """Nothing is known about a call's cost, except that more epochs take longer."""
        return task.epochs

    def can_share_gpu(self, tasks: Sequence[FunctionTask]) -> bool:
        return True

    def prepare(self, use_gpu: bool, thread_count: int) -> Device:
        has_cuda = use_gpu and importlib.import_module("torch").cuda.is_available()
        self._device_type = "cuda" if has_cuda else "cpu"
        return Device(self._device_type)

    def describe_failure(self, batch: TaskBatch[FunctionTask], error: BaseException) -> TaskFailure:
        function = batch.tasks[0].function
        reason = f"{function.name}: {error}" if isinstance(error, InputError) else function.explain(error)
        return TaskFailure(classify_error(error, FailureKind.TASK_ERROR), reason)

    def fit_batch(
        self, batch: TaskBatch[FunctionTask], data: DatasetRef
    ) -> Iterator[ProgressMessage | FitResult]:
        if batch.start_epoch == TRAINED:
            return
        (task,) = batch.tasks
        (checkpoint,) = batch.saved_states
        function = _load_function(task)
        context = Context(task.seed, task.repeat, dict(data), self._device_type, state.restore(checkpoint))
        curves: dict[str, list[float]] = {}
        # A function that kept no state starts again.
        if context.state:
            context.epoch = batch.start_epoch
            curves = _read_curves(checkpoint)
        metrics = {name: values[-1] for name, values in curves.items()}
        confusion: dict[str, Matrix] = {}
        last_message_time = last_checkpoint_time = time.monotonic()
        for result, was_yielded in _iterate_results(function, task, context):
            _synchronize_cuda()
            new_metrics, new_matrices = results.read(result, self.metric_name, data)
            metrics |= new_metrics
            confusion |= new_matrices
            if not was_yielded:
                break
            context.epoch += 1
            if context.epoch == 1:
                # A state that cannot be saved fails now, not only in a run long enough for a checkpoint.
                state.save(context.state)
            for name, value in new_metrics.items():
                curve = curves.setdefault(name, [])
                curve += [math.nan] * (context.epoch - 1 - len(curve)) + [value]
            # The last yield is followed by the function's own end, which may still return predictions.
            can_resume = bool(context.state) and context.epoch != task.epochs
            is_at_rung = batch.target_epoch <= context.epoch and batch.target_epoch < task.epochs
            is_last = is_at_rung or (can_resume and batch.should_stop)
            now = time.monotonic()
            if is_last or (can_resume and now > last_checkpoint_time + self.checkpoint_seconds):
                last_checkpoint_time = now
                yield ProgressMessage(context.epoch, {task.key: _create_checkpoint(context, curves)})
                if is_last:
                    return
            elif now > last_message_time + PROGRESS_INTERVAL_SECONDS:
                last_message_time = now
                yield ProgressMessage(min(context.epoch, task.epochs))
        report = {"metrics": metrics, "confusion": confusion}
        yield FitResult(
            task.key, TrainingStatistics(self._device_type, curves, function_report=report), {}, {}
        )


def _synchronize_cuda() -> None:
    """CUDA errors are asynchronous. This raises them in the trial that caused them, not in the next."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _load_function(task: FunctionTask) -> Any:
    function = task.function.load(real_names=True)
    # A function may import PyTorch only once it runs, which would be too late to seed it.
    if any(re.search(r"(import|from) torch\b", text) for _, text in task.function.files):
        with suppress(ImportError):
            importlib.import_module("torch")
    state.seed_generators(task.seed)
    return function


def _invoke(function: Any, parameters: dict[str, Any], context: Context) -> Any:
    """It gets the context only if it asks for it."""
    accepted = signature_of(function).parameters
    if "trial" in list(accepted)[1:]:
        return function(parameters, trial=context)
    if sum(map(is_required, accepted.values())) > 1:
        return function(parameters, context)
    return function(parameters)


def _iterate_results(function: Any, task: FunctionTask, context: Context) -> Iterator[tuple[Any, bool]]:
    """All that the function yields and returns, each with whether it was yielded."""
    found = _invoke(function, task.parameters, context)
    if not inspect.isgenerator(found):
        if found is None:
            raise InputError("It returned nothing. Return its metrics, as a dict.")
        yield found, False
        return
    try:
        while True:
            yield next(found), True
    except StopIteration as end:
        yield {} if end.value is None else end.value, False
    finally:
        found.close()


def _create_checkpoint(context: Context, curves: dict[str, list[float]]) -> Arrays:
    arrays = {"epoch": np.array([context.epoch]), "diverged": np.array([0])} | state.save(context.state)
    return arrays | {f"curves/{name}": np.array(values) for name, values in curves.items()}


def _read_curves(checkpoint: Arrays) -> dict[str, list[float]]:
    names = [name for name in checkpoint if name.startswith("curves/")]
    return {name.removeprefix("curves/"): checkpoint[name].tolist() for name in names}
