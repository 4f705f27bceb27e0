"""Queues trials for MLflow, so that a slow or absent MLflow never holds up a sweep."""

import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from confshape.results.findings import Findings
from confshape.results.tracking.causes import presentable
from confshape.results.tracking.link import Link
from confshape.results.tracking.overview import Overview
from confshape.results.tracking.uris import public
from confshape.store.trial import Trial

_LONGEST_PAUSE_SECONDS = 30
# Failures in a row after which `close` stops waiting.
_PATIENCE = 2
# The summary waits this long between updates, or this many times as long as the last one took.
_SUMMARY_PAUSE_SECONDS, _SUMMARY_PAUSE_FACTOR = 15, 40
# The keys of the two entries that log no trial. The first opens the experiment and tags the best.
_BEST, _SUMMARY = -1, -2


class Tracker:
    """Brings a sweep's MLflow experiment into line with the trials that it is given.

    Submitting a trial again costs MLflow nothing if it is already logged, and repairs its run if not.
    `on_run(number, run_id)` is called, on the tracker's thread, when a run's id is not the trial's `run_id`.
    `problem` says why the latest attempt failed, until everything has been logged.
    `limits` are marked in the matrices. `findings` is called, on that thread too, to update the summary run.
    With `load_trial`, a finished trial waits as its number only, so that a long queue takes little memory.
    Without `updates_summary`, the summary run, which needs all trials in memory, is written only at the end.
    """

    def __init__(
        self,
        uri: str,
        artifact_root: Path,
        sweep: str,
        sweep_id: str,
        on_run: Callable[[int, str], None],
        limits: Sequence[dict[str, Any]] = (),
        findings: Callable[[], Findings] | None = None,
        load_trial: Callable[[int], Trial] | None = None,
        updates_summary: bool = True,
    ) -> None:
        self.problem: str | None = None
        self._uri = uri
        self._arguments = (sweep, sweep_id, str(artifact_root.absolute()))
        self._on_run, self._limits, self._findings = on_run, limits, findings
        self._load_trial = load_trial
        self._updates_summary = updates_summary and findings is not None
        self._is_summary_stale = False
        self._summary_due = time.monotonic() + _SUMMARY_PAUSE_SECONDS
        self._changed = threading.Condition()
        # By trial number.
        self._waiting: dict[int, Trial | None] = {_BEST: None}
        # What has failed waits behind the rest, so that one trial that MLflow refuses blocks no other.
        self._failed: dict[int, Trial | None] = {}
        self._best: dict[str, int | None] = {}
        self._closing = False
        self._link: Link | None = None
        self._thread = threading.Thread(target=self._work, name="confshape-tracker", daemon=True)
        self._thread.start()

    def submit(self, trial: Trial) -> None:
        """Queues the trial, in place of any earlier state of it that is still queued."""
        self._put(trial.number, None if trial.finished and self._load_trial else trial)

    def mark_best(self, number: int | None) -> None:
        """Tags this trial's run as the best, as soon as it has one, and no other."""
        self._best = {"best": number}
        self._put(_BEST, None)

    @property
    def backlog(self) -> int:
        return len(self._waiting)

    def close(self) -> int:
        """Waits until all is logged or MLflow keeps failing, and returns how many trials are not logged."""
        with self._changed:
            self._closing, self._is_summary_stale = True, self._findings is not None
            self._changed.notify()
        self._thread.join()
        left = (self._waiting | self._failed).items()
        return sum(trial.state != "pending" if trial else key >= 0 for key, trial in left)

    def _put(self, key: int, trial: Trial | None) -> None:
        with self._changed:
            self._failed.pop(key, None)
            self._waiting[key] = trial
            self._is_summary_stale = self._updates_summary
            self._changed.notify()

    def _work(self) -> None:
        failures = 0
        while entry := self._take():
            try:
                self._send(*entry)
                failures = 0
            except Exception as error:
                failures += 1
                self._set_aside(*entry, error)
                if self._closing and failures >= _PATIENCE:
                    break
                with self._changed:
                    self._changed.wait_for(
                        lambda: self._closing, min(2 ** (failures - 1), _LONGEST_PAUSE_SECONDS)
                    )
        self._disconnect()

    def _take(self) -> tuple[int, Trial | None] | None:
        with self._changed:
            if not (self._waiting or self._failed):
                self.problem = None
            self._wait_for_work()
            if not (entries := self._waiting or self._failed):
                return None
            key = next(iter(entries))
            return key, entries.pop(key)

    def _wait_for_work(self) -> None:
        while True:
            pause = 0 if self._closing else self._summary_due - time.monotonic()
            if self._is_summary_stale and pause <= 0:
                # It goes behind the trials, since it links to their runs.
                self._failed.pop(_SUMMARY, None)
                self._waiting.pop(_SUMMARY, None)
                self._waiting[_SUMMARY], self._is_summary_stale = None, False
            if self._waiting or self._failed or self._closing:
                return
            self._changed.wait(pause if self._is_summary_stale else None)

    def _send(self, key: int, trial: Trial | None) -> None:
        self._link = self._link or Link(self._uri, *self._arguments)
        if trial is None and key >= 0 and self._load_trial:
            trial = self._load_trial(key)
        # Of the repeats, the worker needs only their number.
        fields = vars(trial) | {"repeats": [None] * len(trial.repeats)} if trial else None
        request, start = {"trial": fields, "limits": self._limits, **self._best}, time.monotonic()
        if key == _SUMMARY and self._findings:
            self._link.ask(request | {"overview": vars(Overview.of(self._findings()))})
            pause = max(_SUMMARY_PAUSE_SECONDS, _SUMMARY_PAUSE_FACTOR * (time.monotonic() - start))
            self._summary_due = time.monotonic() + pause
            return
        run_id = self._link.ask(request)
        if trial and run_id and run_id != trial.run_id:
            self._on_run(trial.number, run_id)

    def _set_aside(self, key: int, trial: Trial | None, error: Exception) -> None:
        cause = presentable(str(error), self._uri)
        self.problem = f"Could not log to MLflow at {public(self._uri)}: {cause}."
        self._disconnect()
        with self._changed:
            if key not in self._waiting:
                self._failed[key] = trial

    def _disconnect(self) -> None:
        if self._link:
            self._link.close()
            self._link = None
