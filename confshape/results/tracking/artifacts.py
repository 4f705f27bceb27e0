"""A run's files, and how its description shows them."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from confshape.results.tracking.experiments import KnownRun

if TYPE_CHECKING:
    from mlflow import MlflowClient

NOTE_TAG = "mlflow.note.content"


def upload(client: MlflowClient, run: KnownRun, files: dict[str, bytes]) -> None:
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(content)
        # The client's own method would first read the whole run back, to learn this address.
        get_artifact_repository(run.artifact_uri, tracking_uri=client.tracking_uri).log_artifacts(folder)


def address(run: KnownRun, name: str) -> str:
    """Relative to the UI's page, wherever that is served."""
    return f"get-artifact?run_uuid={run.run_id}&path={quote(name)}"
