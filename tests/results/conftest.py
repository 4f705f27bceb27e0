import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from confshape.results.tracking.uris import sqlite_uri
from confshape.store.trial import Trial

# These tests import MLflow themselves, to read back what was logged.
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_DISABLE_AGENT_HINT": "true"}


@pytest.fixture
def trial():
    """Makes a complete trial, with any fields changed."""
    complete = Trial(
        number=0,
        parameters={"dropout_1": 0.25, "network": "mlp", "user_matrix": {"floor": 0, "zero_rows": ["7"]}},
        state="complete",
        point={"dropout_1": 0.25},
        started=1_700_000_000.0,
        ended=1_700_000_002.5,
        metrics={"validation/error": 0.004, "weights": 9454},
        spread={"validation/error": 0.001},
        confusion={"test": {"labels": ["2", "é"], "counts": [[1025, 7], [9, 1019]]}},
        curves={"validation/error": [0.3, 0.2, 0.1]},
        provenance={"seed": "0"},
    )
    return lambda number=0, **changes: replace(complete, number=number, **changes)


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    from confshape.results.tracking.database import connect

    path = tmp_path_factory.mktemp("template") / "mlflow.db"
    connect(sqlite_uri(path))
    return path


@pytest.fixture
def uri(empty_database, tmp_path):
    return sqlite_uri(Path(shutil.copy(empty_database, tmp_path)))


@pytest.fixture
def runs_of():
    """Reads a sweep's live runs, by trial number."""
    from mlflow import MlflowClient

    def read(uri, sweep="sweep"):
        client = MlflowClient(uri)
        runs = client.search_runs([client.get_experiment_by_name(sweep).experiment_id])
        runs = [run for run in runs if "summary" not in run.data.tags]
        by_number = {int(run.data.tags["trial"]): run for run in runs}
        assert len(by_number) == len(runs), "a trial has two runs"
        return by_number

    return read


@pytest.fixture
def assert_logged():
    """Checks that a run holds exactly what the `trial` fixture's default describes."""
    from mlflow import MlflowClient
    from mlflow.utils.file_utils import local_file_uri_to_path

    def check(uri, run):
        assert (run.info.status, run.info.run_name) == (
            "FINISHED",
            f"#{run.data.tags['trial']} dropout_1=0.25",
        )
        assert (run.info.start_time, run.info.end_time) == (1_700_000_000_000, 1_700_000_002_500)
        assert run.data.tags["seed"] == "0"
        assert "reason" not in run.data.tags
        assert run.data.params == {
            "dropout_1": "0.25",
            "network": "mlp",
            "user_matrix.floor": "0",
            "user_matrix.zero_rows": '["7"]',
        }
        history = MlflowClient(uri).get_metric_history
        assert {
            key: sorted((point.step, point.value) for point in history(run.info.run_id, key))
            for key in run.data.metrics
        } == {
            "validation/error": [(0, 0.004)],
            "validation/error/sd": [(0, 0.001)],
            "weights": [(0, 9454)],
            "curve/validation/error": [(1, 0.3), (2, 0.2), (3, 0.1)],
        }
        if run.info.artifact_uri.startswith("file:"):
            folder = Path(local_file_uri_to_path(run.info.artifact_uri), "confusion")
            matrix = json.loads((folder / "test.json").read_text())
            assert matrix == {"labels": ["2", "é"], "counts": [[1025, 7], [9, 1019]]}
            assert (folder / "test.png").read_bytes().startswith(b"\x89PNG")

    return check
