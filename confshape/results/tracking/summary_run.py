"""Keeps the run that sums a sweep up in line with its overview."""

from __future__ import annotations

from dataclasses import replace
from pathlib import PurePath
from typing import TYPE_CHECKING

from confshape.results.pictures.drawing import Drawing
from confshape.results.pictures.raster import png
from confshape.results.tracking.artifacts import NOTE_TAG, address, upload
from confshape.results.tracking.experiments import LOGGED_TAG, SUMMARY_TAG, SWEEP_TAG, KnownRun
from confshape.results.tracking.overview import PRIVATE, Overview
from confshape.results.tracking.uris import is_server

if TYPE_CHECKING:
    from mlflow import MlflowClient

_STATUS = {"running": "RUNNING", "finished": "FINISHED", "interrupted": "KILLED", "failed": "FAILED"}


class SummaryRun:
    """It has no metrics and no parameters, so it stays out of MLflow's charts and searches for trials."""

    def __init__(
        self, client: MlflowClient, experiment_id: str, sweep_id: str, found: list[KnownRun]
    ) -> None:
        self._client, self._experiment_id, self._sweep_id = client, experiment_id, sweep_id
        # A request that timed out may still have created a run.
        for extra in found[:-1]:
            client.delete_run(extra.run_id)
        self._run = found[-1] if found else None

    def log(self, overview: Overview, trials: dict[str, KnownRun]) -> None:
        if is_server(self._client.tracking_uri):
            overview = _without_samples(overview)
        run = self._current(overview, max((each.start_time for each in trials.values()), default=0))

        def link(number: str) -> str | None:
            own = trials.get(number)
            return f"#/experiments/{self._experiment_id}/runs/{own.run_id}" if own else None

        note = overview.note(link, lambda name: address(run, f"pictures/{name}.png"))
        # Runs that were made again change the links, and nothing else.
        digest = replace(overview, sweep=note).digest()
        if run.logged != digest:
            from mlflow.entities import RunTag

            files = {f"pictures/{name}.png": png(Drawing(**each)) for name, each in overview.pictures.items()}
            upload(self._client, run, files | {name: _bytes(text) for name, text in overview.files.items()})
            tags = {NOTE_TAG: note, "mlflow.runName": overview.name, LOGGED_TAG: digest}
            self._client.log_batch(run.run_id, tags=[RunTag(*tag) for tag in tags.items()], synchronous=True)
            run.logged = digest
        run.set_status(self._client, _STATUS[overview.state])

    def abandon(self) -> None:
        if self._run:
            self._run.abandon(self._client)

    def _current(self, overview: Overview, newest_trial: int) -> KnownRun:
        # MLflow lists the newest run first, and cannot change when a run began.
        if self._run and overview.state != "running" and self._run.start_time < newest_trial:
            self._client.delete_run(self._run.run_id)
            self._run = None
        if self._run is None:
            tags = {SWEEP_TAG: self._sweep_id, SUMMARY_TAG: "true"}
            self._run = KnownRun.of(self._client.create_run(self._experiment_id, None, tags, overview.name))
        return self._run


def _without_samples(overview: Overview) -> Overview:
    return replace(
        overview,
        files={name: text for name, text in overview.files.items() if PurePath(name).stem not in PRIVATE},
        pictures={name: each for name, each in overview.pictures.items() if name not in PRIVATE},
    )


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
