"""Runs a sweep to its end. Starting and continuing are the same: both do what the home still lacks."""

import logging
import math
import os
import platform
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from importlib.metadata import version

from rich.console import Console
from threadpoolctl import threadpool_limits

from confshape.data.splits import Splits
from confshape.errors import SweepError
from confshape.execution.ray_tune.connection import RayConnection
from confshape.execution.resources import ResourceConfig
from confshape.home import Home
from confshape.machine import terminate_like_interrupt
from confshape.results.formatting import count, metric_of
from confshape.results.summary import SweepResult
from confshape.results.tracking import Tracker, tracking_uri
from confshape.store.documents import DocumentStore
from confshape.store.trial import Trial
from confshape.store.trial_log import TrialLog
from confshape.sweep.browsing import findings
from confshape.sweep.file.definition import Definition
from confshape.sweep.running import continuation
from confshape.sweep.running.coordinator import Coordinator
from confshape.sweep.running.opening import open_sweep, reopen_for_retry
from confshape.sweep.running.plans import Workload
from confshape.sweep.running.progress import display_progress
from confshape.sweep.running.workloads import borrowed_by, workload_for

_LIBRARIES = ("confshape", "torch", "numba", "numpy", "ray", "optuna", "mlflow")
_TRACKER_QUEUE_WARNING_THRESHOLD = 100
# MLflow's summary run needs all trials in memory, so larger sweeps write it only at the end.
_MAX_TRIALS_WITH_LIVE_SUMMARY = 1000


def run_sweep(
    definition: Definition, home: Home, address: str | None, console: Console, retry: bool = False
) -> SweepResult:
    """Start or continue a sweep, and return its results.

    Args:
        definition: The sweep.
        home: The home directory.
        address: A Ray cluster's address. By default `RAY_ADDRESS`, or else a private local cluster.
        console: Receives progress and warnings.
        retry: Also run the trials that failed in earlier runs.

    Raises:
        InputError: If the sweep cannot continue with this definition, or no node meets `resources`.
        SweepError: If Ray fails, or some trials could not be trained.
    """
    spec = definition.spec
    deadline = time.monotonic() + (spec.max_time or math.inf)
    home.create()
    trial_log = TrialLog.for_sweep(home, spec.name)
    use_gpus = ResourceConfig(**spec.resources.model_dump()).allows_gpus
    with (
        terminate_like_interrupt(),
        _log_to_console(console),
        closing(RayConnection(address or os.environ.get("RAY_ADDRESS"), use_gpus)) as connection,
    ):
        # Ray starts while the data loads. A finished sweep usually needs no worker.
        if not trial_log.read_header().exists or trial_log.header.state != "finished":
            connection.start_local_cluster()
        splits = definition.load_data(home.downloads)
        borrowed = borrowed_by(definition, continuation.get_split_hashes(splits), home)
        with trial_log.open_for_writing(spec.name):
            open_sweep(trial_log, definition, splits, borrowed.references(DocumentStore(home)))
            retried_trials = set(reopen_for_retry(trial_log, home) if retry else ())
            workload = workload_for(definition, splits, home, borrowed)
            run = _SweepRun(definition, splits, trial_log, home, console)
            # The cores belong to the workers.
            with threadpool_limits(1, "blas"):
                run.run_until_complete(workload, connection, deadline, retried_trials)
            return SweepResult.from_trial_log(trial_log)


class _ConsoleHandler(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__(logging.INFO)
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        self._console.print(record.getMessage())


@contextmanager
def _log_to_console(console: Console) -> Iterator[None]:
    logger = logging.getLogger("confshape.execution")
    handler = _ConsoleHandler(console)
    previous_level = logger.level
    logger.setLevel(min(logging.INFO, logger.getEffectiveLevel()))
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


class _SweepRun:
    """Connects the coordinator to MLflow and to the progress display."""

    def __init__(
        self, definition: Definition, splits: Splits, trial_log: TrialLog, home: Home, console: Console
    ) -> None:
        self._definition = definition
        self._splits = splits
        self._trial_log = trial_log
        self._home = home
        self._console = console
        # The result reduced to its leader, so that following the lead costs the same for every trial.
        self._lead = replace(SweepResult.from_trial_log(trial_log), trials=[])

    def run_until_complete(
        self, workload: Workload, connection: RayConnection, deadline: float, retried_trials: set[int]
    ) -> None:
        trial_log = self._trial_log
        with ExitStack() as cleanup:
            self._tracker = self._start_tracker()
            cleanup.callback(self._close_tracker)
            state = "failed"
            cleanup.callback(lambda: trial_log.update_header(state=state))
            # Ray's memory and cores are freed before the wait for MLflow.
            cleanup.callback(connection.close)
            try:
                self._coordinator = Coordinator(
                    self._definition,
                    workload,
                    trial_log,
                    connection.connect_executor,
                    deadline,
                    self._get_provenance(),
                    self._track_trial,
                )
                cleanup.callback(self._coordinator.close)
                self._track_recorded_trials()
                with display_progress(self._coordinator.progress, self._console):
                    self._coordinator.run_until_complete(retried_trials)
            except (KeyboardInterrupt, SystemExit):
                # During `ray.init`, SIGTERM raises SystemExit.
                state = "interrupted"
                raise KeyboardInterrupt from None
            if lost_trials := self._coordinator.lost_trials:
                number, reason = next(iter(lost_trials.items()))
                raise SweepError(
                    f"{count(len(lost_trials), 'trial')} could not be trained. The other results are "
                    f"kept, and running the sweep again tries only these.\nTrial {number}: {reason}"
                )
            state = "finished" if self._coordinator.is_finished else "interrupted"
            if not self._coordinator.is_finished:
                self._console.print("The sweep's max_time is up. Running it again continues it.")

    def _start_tracker(self) -> Tracker:
        return Tracker(
            tracking_uri(self._home.path),
            self._home.artifacts,
            self._definition.spec.name,
            self._trial_log.header.sweep_id,
            self._record_run_id,
            self._lead.limits,
            partial(findings, self._home, self._trial_log, self._splits),
            self._trial_log.trials.__getitem__,
            self._definition.trials <= _MAX_TRIALS_WITH_LIVE_SUMMARY,
        )

    def _track_recorded_trials(self) -> None:
        for trial in self._trial_log.list_trials():
            self._track_trial(trial)
            if trial.finished:
                self._trial_log.evict_trial(trial.number)

    def _get_provenance(self) -> dict[str, str]:
        data = self._definition.spec.data
        return {
            "python": platform.python_version(),
            **{library: version(library) for library in _LIBRARIES},
            "seed": str(self._definition.spec.seed),
            "repeats": str(self._definition.spec.repeats),
            **({"data": data.train, "split_seed": str(data.split_seed)} if data else {}),
            **{f"data_hash.{name}": split.fingerprint for name, split in self._splits.sets.items()},
        }

    def _track_trial(self, trial: Trial) -> None:
        self._tracker.submit(trial)
        if trial.state != "complete":
            return
        before = self._lead.best
        self._lead = replace(self._lead, trials=[trial, *self._lead.ranking[:1]])
        if self._lead.best != before:
            self._tracker.mark_best(self._lead.best)
        if (leader := self._lead.leader) and not leader.breach:
            value = metric_of(leader, self._definition.goals[0].name)
            self._coordinator.progress.leader_text = f"best {value} (trial {leader.number})"

    def _record_run_id(self, number: int, run_id: str) -> None:
        self._trial_log.record_changes({number: {"run_id": run_id}})

    def _close_tracker(self) -> None:
        self._tracker.mark_best(self._lead.best)
        if (waiting := self._tracker.backlog) > _TRACKER_QUEUE_WARNING_THRESHOLD:
            self._console.print(
                f"The results are stored, and MLflow is catching up on about {waiting:,} trials. "
                "If you press Ctrl-C, the next run logs the rest."
            )
        if behind := self._tracker.close():
            self._console.print(
                f"Warning: MLflow lacks {count(behind, 'trial')}. {self._tracker.problem} "
                "The results are safe in the home folder; run the sweep again to log them."
            )
        elif self._tracker.problem:
            self._console.print(f"Warning: MLflow's summary run may be out of date. {self._tracker.problem}")
