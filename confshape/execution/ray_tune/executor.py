"""The Ray Tune executor. Tune places and starts the workers; a requested worker is a pending Tune trial."""

import threading
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from confshape.errors import SweepError
from confshape.execution.event_loop import EventLoop
from confshape.execution.executor import ObjectLostError
from confshape.execution.failures import FailureKind, TaskFailure
from confshape.execution.ray_tune.trainable import WorkerTrainable
from confshape.execution.resources import NodeResources, ResourceRequest

_TUNE_IDLE_INTERVAL_SECONDS = 0.5
_TUNE_BUSY_INTERVAL_SECONDS = 0.005
_TUNE_SHUTDOWN_TIMEOUT_SECONDS = 20


@dataclass(eq=False)
class _WorkerTrial:
    """A worker as Tune's thread sees it."""

    request: ResourceRequest
    on_started: Callable[[Any, str], None]
    on_failure: Callable[[TaskFailure], None]
    is_started: bool = False
    is_cancelled: bool = False


class _TrialRegistry:
    """The state that the scheduling thread shares with Tune's thread."""

    def __init__(self) -> None:
        self.new_workers: deque[_WorkerTrial] = deque()
        # By Tune's trial id. Only Tune's thread accesses it.
        self.live_workers: dict[str, _WorkerTrial] = {}
        self.has_changed = threading.Event()
        self.is_closing = False

    def wait_for_change(self, timeout: float) -> None:
        self.has_changed.wait(timeout)
        self.has_changed.clear()


class RayTuneExecutor:
    """An `Executor` on the connected Ray. Tune's control loop runs on a thread of its own.

    Batches are calls on a trial's actor rather than trials of their own, because a Tune trial costs the
    driver several milliseconds, and memory that Tune never frees.

    Args:
        loop: Receives all callbacks.
        directory: A temporary directory for Tune's files.
        is_elastic: Whether nodes may join and leave.
    """

    def __init__(self, loop: EventLoop, directory: Path, is_elastic: bool) -> None:
        self.is_elastic = is_elastic
        self._loop = loop
        self._registry = _TrialRegistry()
        self._worker_trials: dict[Hashable, _WorkerTrial] = {}
        self._actors: dict[Hashable, Any] = {}
        self._thread = threading.Thread(target=self._run_tune, args=[directory], name="ray-tune", daemon=True)
        self._thread.start()

    def list_nodes(self) -> dict[str, NodeResources]:
        return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}

    def start_worker(
        self,
        worker_id: Hashable,
        request: ResourceRequest,
        on_started: Callable[[str], None],
        on_failure: Callable[[TaskFailure], None],
    ) -> None:
        def register_actor(actor: Any, node_id: str) -> None:
            if worker_id in self._worker_trials:
                self._actors[worker_id] = actor
                on_started(node_id)

        post = self._loop.post
        worker_trial = _WorkerTrial(request, partial(post, register_actor), partial(post, on_failure))
        self._worker_trials[worker_id] = worker_trial
        self._registry.new_workers.append(worker_trial)
        self._registry.has_changed.set()

    def stop_worker(self, worker_id: Hashable) -> None:
        # Tune would wait for the running call, which may hang.
        if actor := self._actors.pop(worker_id, None):
            ray.kill(actor)
        self._worker_trials.pop(worker_id).is_cancelled = True
        self._registry.has_changed.set()

    def call_worker(
        self,
        worker_id: Hashable,
        method: Callable[..., tuple[Any, Any]],
        arguments: Sequence[Any],
        on_reply: Callable[[Any, Any], None],
        on_failure: Callable[[TaskFailure], None],
    ) -> None:
        reply, output = self._actors[worker_id].call_method.remote(method.__name__, *arguments)

        def deliver_reply(future: Future[Any]) -> None:
            if error := future.exception():
                on_failure(_describe_error(error))
            else:
                on_reply(future.result(), output)

        reply.future().add_done_callback(partial(self._loop.post, deliver_reply))

    def put_object(self, value: Any) -> Any:
        return ray.put(value)

    def get_object(self, reference: Any) -> Any:
        try:
            return ray.get(reference)
        except RayError as error:
            raise ObjectLostError(f"A worker's output was lost: {_get_last_line(str(error))}") from None

    def wait_for_events(self, timeout: float) -> None:
        self._loop.run_callbacks(timeout)

    def close(self) -> None:
        """Kill the workers, and end Tune's run."""
        for worker_id in list(self._worker_trials):
            self.stop_worker(worker_id)
        self._registry.is_closing = True
        self._registry.has_changed.set()
        self._thread.join(_TUNE_SHUTDOWN_TIMEOUT_SECONDS)

    def _run_tune(self, directory: Path) -> None:
        try:
            tune.run(
                WorkerTrainable,
                name="workers",
                num_samples=-1,
                search_alg=_WorkerSearcher(self._registry),
                scheduler=_WorkerScheduler(self._registry),
                reuse_actors=False,
                storage_path=str(directory),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                trial_dirname_creator=lambda trial: trial.trial_id,
                raise_on_failed_trial=False,
                verbose=0,
            )
        except Exception as error:
            self._loop.post(_raise_tune_error, error)


class _WorkerSearcher(Searcher):
    """Suggests one trial for each requested worker."""

    def __init__(self, registry: _TrialRegistry) -> None:
        super().__init__()
        self._registry = registry

    def suggest(self, trial_id: str) -> Any:
        registry = self._registry
        while not registry.is_closing:
            if registry.new_workers:
                registry.live_workers[trial_id] = registry.new_workers.popleft()
                return {"bundle": list(registry.live_workers[trial_id].request.to_bundle().items())}
            if registry.live_workers:
                return None
            # Without live trials, Tune would poll only once a second.
            registry.wait_for_change(_TUNE_IDLE_INTERVAL_SECONDS)
        return Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self._registry.live_workers.pop(trial_id, None)

    def save_to_dir(self, checkpoint_dir: str, session_str: str = "default") -> None:
        """Save nothing, because a new run requests new workers."""


class _WorkerScheduler(FIFOScheduler):
    """Keeps each trial running after its first step, until its worker is stopped."""

    def __init__(self, registry: _TrialRegistry) -> None:
        super().__init__()
        self._registry = registry

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        worker_trial = self._registry.live_workers[trial.trial_id]
        worker_trial.is_started = True
        worker_trial.on_started(result["actor"].pop_value(), result["worker_node_id"])
        return self.NOOP

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        if worker_trial := self._registry.live_workers.get(trial.trial_id):
            reason = f"A worker failed to start: {_get_last_line(Path(trial.error_file).read_text())}"
            worker_trial.on_failure(TaskFailure(FailureKind.WORKER_ERROR, reason))

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Stop the cancelled trials. Tune calls this once per iteration, and starts pending trials itself."""
        workers = self._registry.live_workers
        trials = [trial for trial in tune_controller.get_live_trials() if trial.trial_id in workers]
        cancelled_trials = [trial for trial in trials if workers[trial.trial_id].is_cancelled]
        for trial in cancelled_trials:
            # Tune prints a line for each trial that ends without a result, whatever `verbose` is.
            trial.update_last_result({"is_cancelled": True})
            tune_controller.stop_trial(trial)
        # Tune's loop does not block when it has no call in flight.
        is_settled = not cancelled_trials and all(worker.is_started for worker in workers.values())
        if not self._registry.is_closing:
            self._registry.wait_for_change(0.1 if is_settled else _TUNE_BUSY_INTERVAL_SECONDS)


def _raise_tune_error(error: Exception) -> None:
    raise SweepError(f"Ray Tune failed: {type(error).__name__}: {_get_last_line(str(error))}") from error


def _describe_error(error: BaseException) -> TaskFailure:
    if isinstance(error, OutOfMemoryError):
        reason = "Ray stopped a worker because its node ran out of memory."
        return TaskFailure(FailureKind.HOST_OUT_OF_MEMORY, reason)
    cause = error.cause if isinstance(error, RayTaskError) else error
    reason = f"A worker failed: {type(cause).__name__}: {_get_last_line(str(cause))}"
    return TaskFailure(FailureKind.WORKER_ERROR, reason)


def _get_last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].strip()
