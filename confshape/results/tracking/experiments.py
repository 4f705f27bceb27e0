"""Finds, creates or deletes a sweep's experiment, and lists the runs that it already has."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from confshape.results.tracking.uris import is_server, sqlite_path

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment, Run

SWEEP_TAG = "sweep_id"
TRIAL_TAG = "trial"
BEST_TAG = "best"
SUMMARY_TAG = "summary"
# A digest of the run's content, written after all of it.
LOGGED_TAG = "confshape.logged"

_KNOWN_TAGS = (TRIAL_TAG, LOGGED_TAG, BEST_TAG, SUMMARY_TAG)
_FOLDER_TAG = "confshape.artifacts"
# Tells MLflow that these are training runs, which it would otherwise guess or ask about.
_KIND = {"mlflow.experimentKind": "custom_model_development"}
_PAGE = 500


@dataclass
class KnownRun:
    """What MLflow holds of a trial, or of the sweep's summary."""

    run_id: str
    status: str
    start_time: int
    artifact_uri: str
    number: str | None
    logged: str | None = None
    best: str | None = None
    summary: str | None = None

    @classmethod
    def of(cls, run: Run) -> KnownRun:
        info, tags = run.info, map(run.data.tags.get, _KNOWN_TAGS)
        return cls(info.run_id, info.status, info.start_time, info.artifact_uri, *tags)

    def set_status(self, client: MlflowClient, status: str, ended: int | None = None) -> None:
        """`ended` is in milliseconds since the Unix epoch; without it, the run ends now."""
        if status == self.status:
            return
        if status == "RUNNING":
            client.update_run(self.run_id, status)
        else:
            client.set_terminated(self.run_id, status, ended)
        self.status = status

    def abandon(self, client: MlflowClient) -> None:
        """Marks it as killed, if it is still open."""
        if self.status == "RUNNING":
            self.set_status(client, "KILLED")


def open_experiment(client: MlflowClient, name: str, artifact_root: Path) -> str:
    found = client.get_experiment_by_name(name)
    if found and not _step_aside(client, found):
        return found.experiment_id
    if is_server(client.tracking_uri):
        return client.create_experiment(name, tags=_KIND)
    artifact_root.mkdir(parents=True, exist_ok=True)
    return client.create_experiment(name, artifact_root.as_uri(), _KIND | {_FOLDER_TAG: str(artifact_root)})


def _step_aside(client: MlflowClient, found: Experiment) -> bool:
    """Frees the name of an experiment that is of no more use, and says whether it did."""
    key = found.experiment_id
    if found.lifecycle_stage == "deleted":
        # A deleted experiment keeps its name, and only a live one can be renamed.
        client.restore_experiment(key)
        client.rename_experiment(key, f"{found.name} (deleted, {key})")
        client.delete_experiment(key)
        return True
    if not is_server(client.tracking_uri) and _is_directory_missing(found.tags.get(_FOLDER_TAG)):
        # The home was moved, and MLflow cannot change where an experiment keeps its files.
        client.rename_experiment(key, f"{found.name} (files missing, {key})")
        return True
    return False


def _is_directory_missing(artifact_directory: str | None) -> bool:
    return bool(artifact_directory and not Path(artifact_directory).exists())


def read_idle_experiment(uri: str, name: str, sweep_id: str) -> tuple[str, list[KnownRun]] | None:
    """Read a sweep's experiment from a SQLite database, without importing MLflow.

    Args:
        uri: The tracking URI.
        name: The experiment's name.
        sweep_id: The sweep whose runs are listed.

    Returns:
        The experiment's id and the sweep's live runs. None if `open_experiment` must be called instead:
        the store is not a readable SQLite file, the experiment needs replacing, or the sweep has no runs or
        an open one.
    """
    if not (path := sqlite_path(uri)) or not path.is_file():
        return None
    query = """
        SELECT experiment_id,
            (SELECT value FROM experiment_tags WHERE experiment_id = experiments.experiment_id AND key = ?)
        FROM experiments WHERE name = ? AND lifecycle_stage = 'active'
    """
    # `connect` creates an empty database's tables, and reports any other fault.
    with suppress(sqlite3.Error), closing(sqlite3.connect(path, timeout=20)) as database:
        for experiment_id, artifact_directory in database.execute(query, (_FOLDER_TAG, name)).fetchall():
            runs = _query_runs(path, str(experiment_id), sweep_id)
            is_idle = runs and all(run.status != "RUNNING" for run in runs)
            if is_idle and not _is_directory_missing(artifact_directory):
                return str(experiment_id), runs
    return None


def delete_sweep(client: MlflowClient, sweep: str, sweep_id: str) -> int:
    """Deletes the sweep's runs, and its experiment if that leaves it empty. Counts the trials' runs."""
    found = client.get_experiment_by_name(sweep)
    if not found or found.lifecycle_stage == "deleted":
        return 0
    key = found.experiment_id
    # Deleting while paging would shift the pages.
    runs = [run for page in list_runs(client, key, sweep_id) for run in page]
    for run in runs:
        client.delete_run(run.run_id)
    # A registered model's files belong to the experiment.
    if not (client.search_runs([key], max_results=1) or client.search_logged_models([key], max_results=1)):
        client.delete_experiment(key)
    return sum(not run.summary for run in runs)


def has_any(client: MlflowClient) -> bool:
    """The cheapest request that needs both the login and the database."""
    return bool(client.search_experiments(max_results=1))


def list_runs(client: MlflowClient, experiment_id: str, sweep_id: str) -> Iterator[list[KnownRun]]:
    """Pages of the sweep's live runs, oldest first."""
    if path := sqlite_path(client.tracking_uri):
        yield _query_runs(path, experiment_id, sweep_id)
        return
    token = None
    while True:
        page = client.search_runs(
            [experiment_id],
            f"tags.{SWEEP_TAG} = '{sweep_id}'",
            max_results=_PAGE,
            order_by=["attributes.start_time ASC"],
            page_token=token,
        )
        yield [KnownRun.of(run) for run in page]
        if not (token := page.token):
            return


def _query_runs(path: Path, experiment_id: str, sweep_id: str) -> list[KnownRun]:
    """MLflow's search builds an object for every metric of every run; this reads only what is needed."""
    tag = "(SELECT value FROM tags WHERE tags.run_uuid = runs.run_uuid AND key = ?)"
    query = f"""
        SELECT run_uuid, status, start_time, artifact_uri, {tag}, {tag}, {tag}, {tag} FROM runs
        WHERE experiment_id = ? AND lifecycle_stage = 'active' AND {tag} = ? ORDER BY start_time, run_uuid
    """
    with closing(sqlite3.connect(path, timeout=20)) as database:
        rows = database.execute(query, (*_KNOWN_TAGS, experiment_id, SWEEP_TAG, sweep_id))
        return [KnownRun(*row) for row in rows]
