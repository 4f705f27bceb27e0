"""Brings one run at a time into line with its trial. Every step can be cut short and done again.

MLflow is imported only where a run is written, so that checking runs that are up to date is quick.
"""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from confshape.results.pictures.matrix import Limits, confusion
from confshape.results.pictures.raster import png
from confshape.results.tracking.artifacts import NOTE_TAG, address, upload
from confshape.results.tracking.content import REASON_TAG, STATE_TAG, Content
from confshape.results.tracking.experiments import BEST_TAG, LOGGED_TAG, SWEEP_TAG, TRIAL_TAG, KnownRun
from confshape.results.tracking.keys import file_stem
from confshape.results.tracking.overview import Overview
from confshape.results.tracking.summary_run import SummaryRun
from confshape.store.trial import Trial

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import RunData

_HASH_OF = "data_hash."
_MATRICES_DESCRIBED = 4
_STATUS = {
    "running": "RUNNING",
    "interrupted": "KILLED",
    "failed": "FAILED",
    "pruned": "FINISHED",
    "complete": "FINISHED",
}


class Runs:
    """The runs of one sweep."""

    def __init__(
        self, client: MlflowClient, experiment_id: str, sweep_id: str, found: Sequence[KnownRun]
    ) -> None:
        self._client = client
        self._experiment_id = experiment_id
        self._sweep_id = sweep_id
        self._runs: dict[str, KnownRun] = {}
        self._summary = SummaryRun(client, experiment_id, sweep_id, [run for run in found if run.summary])
        for run in found:
            # A request that timed out may still have created a run.
            if run.number and self._runs.setdefault(run.number, run).run_id != run.run_id:
                client.delete_run(run.run_id)
        self._best = {run.run_id for run in self._runs.values() if run.best}
        # What this process wrote to runs that are still open, which saves reading it back.
        self._written: dict[str, Content] = {}

    def log(self, trial: Trial, limits: Limits = ()) -> str | None:
        """Returns the run's id, or None for a trial that has not started."""
        run = self._runs.get(str(trial.number))
        if trial.state == "pending":
            if run:
                run.abandon(self._client)
            return None
        content = Content.of(trial)
        if run is None or run.logged != content.digest():
            run = self._update(run, trial, content, limits)
        run.set_status(self._client, _STATUS[trial.state], _milliseconds(trial.ended))
        return run.run_id

    def mark_best(self, number: int | None) -> None:
        wanted = {run.run_id} if (run := self._runs.get(str(number))) else set()
        for run_id in self._best - wanted:
            self._client.delete_tag(run_id, BEST_TAG)
        for run_id in wanted - self._best:
            self._client.set_tag(run_id, BEST_TAG, "true", synchronous=True)
        self._best = wanted

    def summarize(self, overview: Overview) -> None:
        self._summary.log(overview, self._runs)

    def abandon(self) -> None:
        """Marks the runs that are still open as killed."""
        self._summary.abandon()
        for run in self._runs.values():
            run.abandon(self._client)

    def _update(self, run: KnownRun | None, trial: Trial, content: Content, limits: Limits) -> KnownRun:
        missing = self._missing(run, content) if run else None
        if run is None or missing is None:
            run, missing = self._create(trial, content), replace(content, tags={})
        note = self._write_matrices(run, trial, limits)
        self._write_data_sets(run, trial.provenance)
        self._write_values(run, replace(missing, tags=missing.tags | note), content.digest())
        if not trial.finished:
            self._written[run.run_id] = content
        return run

    def _missing(self, run: KnownRun, content: Content) -> Content | None:
        """What the run lacks. MLflow cannot take a value back, so a run that disagrees is deleted: None."""
        earlier = self._written.pop(run.run_id, None)
        if (
            earlier
            and not earlier.points
            and (earlier.name, earlier.parameters) == (content.name, content.parameters)
        ):
            tags = dict(content.tags.items() - earlier.tags.items())
            return replace(content, parameters={}, tags=tags)
        held = self._client.get_run(run.run_id).data
        if _disagree(held, content):
            self._client.delete_run(run.run_id)
            self._best.discard(run.run_id)
            return None
        if REASON_TAG in held.tags and REASON_TAG not in content.tags:
            self._client.delete_tag(run.run_id, REASON_TAG)
        return replace(content, tags=content.tags | {"mlflow.runName": content.name})

    def _create(self, trial: Trial, content: Content) -> KnownRun:
        number = str(trial.number)
        tags = content.tags | {SWEEP_TAG: self._sweep_id, TRIAL_TAG: number}
        created = self._client.create_run(
            self._experiment_id, _milliseconds(trial.started), tags, content.name
        )
        self._runs[number] = KnownRun.of(created)
        return self._runs[number]

    def _write_matrices(self, run: KnownRun, trial: Trial, limits: Limits) -> dict[str, str]:
        """Returns the tag that shows them in the run's description."""
        if not trial.confusion:
            return {}
        files = {}
        for split in sorted(trial.confusion, key=lambda split: split != trial.main_split):
            stem = f"confusion/{file_stem(split)}"
            files[f"{stem}.json"] = json.dumps(trial.confusion[split]).encode()
            files[f"{stem}.png"] = png(confusion(trial, split, limits))
        upload(self._client, run, files)
        shown = [name for name in files if name.endswith(".png")][:_MATRICES_DESCRIBED]
        return {NOTE_TAG: " ".join(f"![confusion matrix]({address(run, name)})" for name in shown)}

    def _write_data_sets(self, run: KnownRun, provenance: dict[str, str]) -> None:
        from mlflow.entities import Dataset, DatasetInput, InputTag

        hashes = {
            key.removeprefix(_HASH_OF): each for key, each in provenance.items() if key.startswith(_HASH_OF)
        }
        inputs = [
            DatasetInput(
                Dataset(f"{provenance.get('data', '')[-100:]}: {split}", digest, "code", '{"tags": {}}'),
                [InputTag("mlflow.data.context", split)],
            )
            for split, digest in hashes.items()
        ]
        if inputs:
            self._client.log_inputs(run.run_id, inputs)

    def _write_values(self, run: KnownRun, content: Content, digest: str) -> None:
        from mlflow.entities import Metric, Param, RunTag
        from mlflow.utils.validation import MAX_ENTITIES_PER_BATCH, MAX_PARAMS_TAGS_PER_BATCH

        # MLflow ignores a point that it already has, provided that the timestamp is the same too.
        metrics = [Metric(key, value, run.start_time, step) for key, step, value in content.points]
        parameters = [Param(*item) for item in content.parameters.items()]
        tags = [RunTag(*item) for item in [(LOGGED_TAG, digest), *content.tags.items()]]
        # The client splits a large batch, in no useful order. The part with the digest must go last.
        few = MAX_PARAMS_TAGS_PER_BATCH
        many = MAX_ENTITIES_PER_BATCH - 2 * few
        self._client.log_batch(run.run_id, metrics[many:], parameters[few:], tags[few:], synchronous=True)
        self._client.log_batch(run.run_id, metrics[:many], parameters[:few], tags[:few], synchronous=True)
        run.logged = digest


def _milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * 1000)


def _disagree(held: RunData, content: Content) -> bool:
    # The metrics of a pruned trial are those of a shorter training than its retry's.
    if held.tags.get(STATE_TAG) == "pruned" and STATE_TAG not in content.tags:
        return True
    if any(held.params.get(key, value) != value for key, value in content.parameters.items()):
        return True
    # Of a curve, `held` has the last point that arrived. Databases do not keep NaN and infinity as they are.
    shared = [(key, value) for key, _, value in content.points if key in held.metrics]
    agreed = {key for key, value in shared if value == held.metrics[key] or not math.isfinite(value)}
    return any(key not in agreed for key, _ in shared)
