"""The search loop: ask Optuna, request tasks, stop weak trials early, post-process and record the others."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

from confshape.errors import InputError
from confshape.execution.executor import ExecutorFactory
from confshape.execution.resources import ResourceConfig
from confshape.execution.task_scheduler import (
    DemandForecast,
    SchedulerConfig,
    SchedulerListener,
    TaskScheduler,
)
from confshape.execution.tasks import FitTask
from confshape.store.trial import Trial
from confshape.store.trial_log import TrialLog
from confshape.sweep.file.definition import Definition
from confshape.sweep.file.space import Point
from confshape.sweep.running.halving import RungRanking
from confshape.sweep.running.plans import TrialPlan, Workload
from confshape.sweep.running.progress import SweepProgress
from confshape.sweep.running.search import Search

# Grid and random searches plan at least this many trials ahead. The limit keeps the driver's memory flat.
_MIN_PLANNING_WINDOW = 2048
_PLANNED_TRIALS_PER_SLOT = 128
# An asynchronous bayes search of networks keeps this many trials open, so that few workers can still stack.
_MIN_STACKED_TRIALS = 8
# The default of `wave` under bayes in sweeps that version 0.1.0 started.
_SYNCHRONOUS_BAYES_WAVE = 8


class Coordinator(SchedulerListener):
    """Runs a sweep's trials. All methods run on the scheduling thread.

    Args:
        definition: The sweep.
        workload: Plans the trials.
        trial_log: The sweep's log, open for writing.
        connect_executor: Is called when the first task needs a worker.
        deadline: On `time.monotonic`, when `max_time` is used up.
        provenance: Is recorded with each finished trial.
        on_change: Is called with each trial after a change to it has been recorded.

    Attributes:
        progress: The state of the progress display.
        lost_trials: For each trial whose workers kept failing, the reason.
    """

    def __init__(
        self,
        definition: Definition,
        workload: Workload,
        trial_log: TrialLog,
        connect_executor: ExecutorFactory,
        deadline: float,
        provenance: dict[str, str],
        on_change: Callable[[Trial], None],
    ) -> None:
        spec = definition.spec
        self._definition = definition
        self._workload = workload
        self._trial_log = trial_log
        self._provenance = provenance
        self._on_change = on_change
        self._wave_size = get_wave_size(definition, trial_log.header.is_synchronous)
        self._is_async_bayes = spec.method == "bayes" and not self._wave_size
        self._search = Search(definition, trial_log.list_trials(), uses_waves=bool(self._wave_size))
        self._ranking = definition.halving and RungRanking(
            definition.halving, trial_log.list_trials, remembers_decisions=not self._wave_size
        )
        max_open_trials = min(self._wave_size or math.inf, definition.trials - self._search.finished_count)
        resources = ResourceConfig(**spec.resources.model_dump(), max_calls=max_open_trials * spec.repeats)
        config = SchedulerConfig(resources, deadline, spec.trial_timeout or math.inf, workload.job_module)
        self._scheduler = TaskScheduler(
            workload.learner, workload.data, workload.store, connect_executor, config, self
        )
        # The trials of earlier runs that have not been admitted yet. Deferred ones wait for all others.
        self._resumed_points = dict(self._search.unfinished_points)
        self._deferred_points: dict[int, Point] = {}
        self._retried_trials: Collection[int] = ()
        self._plans: dict[int, TrialPlan] = {}
        self._expensive_trials: set[int] = set()
        # With early stopping: the rung that each trial is training to, and the trials that wait at each.
        self._target_rungs: dict[int, int] = {}
        self._trials_at_rung: dict[int, dict[int, dict[str, Any]]] = defaultdict(dict)
        self._undecided_trials: dict[int, dict[int, dict[str, Any]]] = defaultdict(dict)
        # Changes are written once per loop iteration, so that they share one flush to disk.
        self._pending_changes: dict[int, dict[str, Any]] = defaultdict(dict)
        self.lost_trials: dict[int, str] = {}
        self.progress = SweepProgress(
            trial_count=definition.trials,
            finished_count=self._search.finished_count,
            estimate_duration=partial(workload.learner.estimate_duration, device_type="cpu"),
            halving=definition.halving,
            task_noun="calls" if spec.function else "networks",
        )

    @property
    def is_finished(self) -> bool:
        return not (self._plans or self._unadmitted_count)

    def run_until_complete(self, retried_trials: Collection[int] = ()) -> None:
        """Run until all trials have ended, or the deadline has passed.

        Args:
            retried_trials: The trials whose diverged networks are trained again.
        """
        self._retried_trials = retried_trials
        self._defer_stalled_trials()
        while True:
            self._flush_changes()
            can_advance = not self._scheduler.is_past_deadline
            if can_advance and (self._prune_at_rungs() or self._admit_trials()):
                continue
            if not self._scheduler.has_work:
                return
            self._scheduler.step(self._forecast_demand())

    def close(self) -> None:
        """Store the results that workers have returned, and mark the running trials as interrupted."""
        self._scheduler.close()
        self._flush_changes()
        for number, trial in self._trial_log.list_unevicted_trials().items():
            if trial.state == "running":
                self._pending_changes[number]["state"] = "interrupted"
        self._flush_changes()

    def on_trials_started(self, trial_numbers: Sequence[int]) -> None:
        for number in trial_numbers:
            if self._trial_log.trials[number].state != "running":
                self._pending_changes[number] |= {"state": "running", "started": time.time(), "reason": None}
        # A driver that is killed during the batch must leave a record of which trials were running.
        self._flush_changes()

    def on_trial_ready(self, trial_number: int) -> None:
        plan = self._plans[trial_number]
        if (halving := self._definition.halving) and trial_number in self._target_rungs:
            evaluate_rung = partial(plan.evaluate_rung, halving, self._target_rungs[trial_number])
            self._scheduler.loop.submit_io(evaluate_rung, partial(self._record_rung_arrival, trial_number))
        else:
            self._expensive_trials.discard(trial_number)
            self._scheduler.jobs.submit(plan.post_processing, partial(self._finish_trial, trial_number))

    def on_trial_failed(self, trial_number: int, reason: str) -> None:
        self._finish_trial(trial_number, {"state": "failed", "reason": reason})

    def on_trial_lost(self, trial_number: int, reason: str) -> None:
        self._forget_trial(trial_number)
        self.lost_trials[trial_number] = reason
        self._pending_changes[trial_number] |= {"state": "interrupted", "reason": reason}

    def on_task_queued(self, task: FitTask, start_epoch: int, target_epoch: int) -> None:
        self.progress.add_task(task, start_epoch, may_be_pruned=target_epoch < task.epochs)

    def on_tasks_advanced(self, tasks: Sequence[FitTask], epoch: int) -> None:
        self.progress.advance_tasks(tasks, epoch)

    def on_task_finished(self, task: FitTask) -> None:
        self.progress.finish_task(task)

    @property
    def _unadmitted_count(self) -> int:
        return self._search.remaining_count + len(self._resumed_points) + len(self._deferred_points)

    def _defer_stalled_trials(self) -> None:
        """Run last the calls that an earlier run started and that stored nothing, since they may hang."""
        if self._workload.learner.supports_stacking:
            return
        for number, point in list(self._resumed_points.items()):
            trial = self._trial_log.trials[number]
            if trial.started and not trial.ended:
                tasks = self._workload.plan_trial(point).tasks
                if not any(self._workload.store.get_stage(task.key) for task in tasks):
                    self._deferred_points[number] = self._resumed_points.pop(number)

    def _count_admissions(self) -> int:
        """Return how many trials may be added to the open ones now."""
        scheduler = self._scheduler
        open_count = len(self._plans)
        if self._wave_size:
            return 0 if open_count else self._wave_size
        if not self._is_async_bayes:
            window = max(_MIN_PLANNING_WINDOW, _PLANNED_TRIALS_PER_SLOT * scheduler.slot_count)
            return window - open_count if open_count <= window // 2 else 0
        # Each point is proposed as late as possible, to use the most results, but before a worker idles.
        if scheduler.queued_task_count:
            return 0
        slot_count = max(1, scheduler.slot_count)
        trials_per_slot = 1
        if self._workload.learner.supports_stacking:
            trials_per_slot = math.ceil(_MIN_STACKED_TRIALS / slot_count)
        open_count -= sum(map(len, self._undecided_trials.values()))
        if scheduler.has_separate_job_workers:
            # One round may wait for post-processing. More would be proposed without those results.
            open_count -= min(scheduler.jobs.remote_count, slot_count * trials_per_slot)
        return max(0, slot_count - math.ceil(open_count / trials_per_slot)) * trials_per_slot

    def _admit_trials(self) -> bool:
        """Plan further trials, and request their tasks. Return whether there were any."""
        if not self._unadmitted_count or not (max_count := self._count_admissions()):
            return False
        if self._wave_size and (self._resumed_points or self._deferred_points):
            # The unfinished trials are the rest of the interrupted wave.
            points = _pop_items(self._resumed_points, None) | _pop_items(self._deferred_points, None)
        else:
            points = _pop_items(self._resumed_points, max_count)
            points |= self._search.ask(max_count - len(points))
            points |= _pop_items(self._deferred_points, max_count - len(points))
        for number, point in points.items():
            self._plan_trial(number, point)
        self.progress.admitted_count += len(points)
        self._flush_changes()
        plans = {number: self._plans[number] for number in points if number in self._plans}
        store = self._workload.store
        with store.lock_claims():
            self._trial_log.claim_keys(task.key for plan in plans.values() for task in plan.tasks)
        for number in plans.keys() & self._retried_trials:
            for task in plans[number].tasks:
                store.remove_if_diverged(task.key)
        for number in plans:
            # Without waves, a recorded rung means that the trial was promoted from it.
            passed_rungs = () if self._wave_size else self._trial_log.trials[number].rungs
            self._request_tasks(number, max(map(int, passed_rungs), default=0))
        return True

    def _plan_trial(self, number: int, point: Point) -> None:
        try:
            plan = self._workload.plan_trial(point)
        except InputError as error:
            self._pending_changes[number] |= {"parameters": {}, "point": point}
            self.on_trial_failed(number, str(error))
            return
        self._plans[number] = plan
        self._pending_changes[number] |= {"parameters": plan.parameters, "point": point}
        if plan.post_processing.is_expensive:
            self._expensive_trials.add(number)

    def _request_tasks(self, number: int, trained_epochs: int) -> None:
        """Send a trial that has trained for `trained_epochs` to its next rung, or to the end."""
        plan = self._plans[number]
        rung = self._definition.halving.get_next_rung(trained_epochs) if self._definition.halving else 0
        if plan.ranked_tasks and 0 < rung < plan.ranked_tasks[0].epochs:
            self._target_rungs[number] = rung
            self._scheduler.request(number, plan.ranked_tasks, rung)
        else:
            self._scheduler.request(number, plan.tasks)

    def _forecast_demand(self) -> DemandForecast:
        trial_count = self._unadmitted_count if self._is_async_bayes else 0
        if not self._wave_size and self._definition.halving:
            trial_count += sum(map(len, self._trials_at_rung.values()))
        is_on_demand = self._is_async_bayes and self._unadmitted_count > 0
        return DemandForecast(trial_count, len(self._expensive_trials), is_on_demand)

    def _record_rung_arrival(self, number: int, fields: dict[str, Any]) -> None:
        rung = self._target_rungs.pop(number)
        if fields["state"] == "failed":
            self._finish_trial(number, fields)
        else:
            self._trials_at_rung[rung][number] = fields

    def _prune_at_rungs(self) -> bool:
        """Promote or prune the trials that wait at rungs, if it is time to. Return whether it did."""
        for rung in list(self._undecided_trials):
            if rung in self._trials_at_rung or rung not in self._target_rungs.values():
                self._trials_at_rung[rung] |= self._undecided_trials.pop(rung)
        if not self._trials_at_rung or not self._ranking:
            return False
        if self._wave_size:
            is_due = not self._target_rungs
        else:
            # Later decisions are better informed, so they wait until workers would run out of tasks.
            is_due = not self._scheduler.queued_task_count and not self._scheduler.loop.pending_io_count
        if is_due:
            rung = min(self._trials_at_rung)
            self._prune_at_rung(self._ranking, rung, self._trials_at_rung.pop(rung))
        return is_due

    def _prune_at_rung(self, ranking: RungRanking, rung: int, arrivals: Mapping[int, dict[str, Any]]) -> None:
        trials = [self._trial_log.trials[number] for number in sorted(arrivals)]
        scores = {number: fields["rungs"][str(rung)] for number, fields in arrivals.items()}
        ranking.add_trials(rung, trials, scores)
        is_awaiting_others = rung in self._target_rungs.values()
        decisions = {
            trial.number: ranking.decide_promotion(rung, trial, scores[trial.number], is_awaiting_others)
            for trial in trials
        }
        promoted = [number for number, decision in decisions.items() if decision == "promote"]
        promoted_keys = {task.key for number in promoted for task in self._plans[number].ranked_tasks}
        for trial in trials:
            rungs = {"rungs": trial.rungs | {str(rung): scores[trial.number]}}
            if decisions[trial.number] == "promote":
                self._pending_changes[trial.number] |= rungs
            elif decisions[trial.number] == "wait":
                self._undecided_trials[rung][trial.number] = arrivals[trial.number]
            else:
                for task in self._plans[trial.number].ranked_tasks:
                    if task.key not in promoted_keys:
                        self.progress.finish_task(task)
                self._finish_trial(trial.number, arrivals[trial.number] | rungs)
        self._flush_changes()
        for number in promoted:
            self._request_tasks(number, rung)

    def _finish_trial(self, number: int, fields: dict[str, Any]) -> None:
        self._forget_trial(number)
        now = time.time()
        trial = self._trial_log.trials.get(number)
        self._pending_changes[number] |= fields | {
            "started": (trial and trial.started) or now,
            "ended": now,
            "provenance": self._provenance | fields.get("provenance", {}),
        }

    def _forget_trial(self, number: int) -> None:
        self._plans.pop(number, None)
        self._target_rungs.pop(number, None)
        self._expensive_trials.discard(number)

    def _flush_changes(self) -> None:
        if not self._pending_changes:
            return
        changes = self._pending_changes
        self._pending_changes = defaultdict(dict)
        for trial in self._trial_log.record_changes(changes):
            self._on_change(trial)
            if trial.finished or trial.number in self.lost_trials:
                self._search.tell(trial)
            if trial.finished:
                self.progress.finished_count += 1
                self._trial_log.evict_trial(trial.number)


def get_wave_size(definition: Definition, is_synchronous: bool) -> int | None:
    """Return how many trials are proposed and finished together, or None if the sweep is asynchronous.

    Args:
        definition: The sweep.
        is_synchronous: Whether the sweep was started when waves were the default.
    """
    spec = definition.spec
    if "wave" in spec.model_fields_set or not is_synchronous:
        return spec.wave
    if spec.method == "bayes":
        return _SYNCHRONOUS_BAYES_WAVE
    return definition.trials if spec.early_terminate else None


def _pop_items(points: dict[int, Point], max_count: int | None) -> dict[int, Point]:
    return {number: points.pop(number) for number in list(islice(points, max_count))}
