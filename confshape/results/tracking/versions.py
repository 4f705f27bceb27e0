"""Packs an export as an MLflow model, and makes it the next version of a registered one."""

import shutil
from importlib.metadata import version as installed_version
from pathlib import Path

import mlflow.pyfunc
import numpy as np
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, RunInfo
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import ParamSchema, ParamSpec, Schema, TensorSpec

from confshape.machine import PACKAGE
from confshape.model.description import preprocessing_of
from confshape.model.folder import own_files, read
from confshape.results.tracking.experiments import open_experiment

# What predicting needs. confshape is on no index, where anyone could take its name, so its code is bundled.
_REQUIREMENTS = ("mlflow", "numba", "numpy", "pandas", "pillow", "pyarrow", "safetensors", "scipy", "torch")


def add_version(
    client: MlflowClient,
    *,
    scratch: str,
    artifact_root: str,
    folder: str,
    sweep: str,
    run_id: str | None,
    name: str,
    alias: str,
) -> int:
    run = _live_run(client, run_id)
    run_id = run.run_id if run else None
    experiment_id = run.experiment_id if run else open_experiment(client, sweep, Path(artifact_root))
    model_id = client.create_logged_model(experiment_id, "model", run_id, model_type="classifier").model_id
    packed = _pack(Path(folder), Path(scratch), Model(run_id=run_id, model_id=model_id))
    client.log_model_artifacts(model_id, str(packed))
    client.finalize_logged_model(model_id, "READY")
    if run_id:
        client.log_outputs(run_id, [LoggedModelOutput(model_id, step=0)])
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    made = client.create_model_version(
        name, f"models:/{model_id}", run_id, {"sweep": sweep}, model_id=model_id
    )
    client.set_registered_model_alias(name, alias, made.version)
    return int(made.version)


def _live_run(client: MlflowClient, run_id: str | None) -> RunInfo | None:
    """The run may be gone, or in another store, and the model is no less worth having."""
    try:
        run = client.get_run(run_id).info if run_id else None
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None
    return run if run and run.lifecycle_stage == "active" else None


def _pack(folder: Path, scratch: Path, model: Model) -> Path:
    parts, export, code, packed = read(folder), scratch / "export", scratch / "confshape", scratch / "model"
    framing = preprocessing_of(parts)
    export.mkdir()
    for path in own_files(folder):
        shutil.copy(path, export)
    # Numba keeps its compiled kernels there, as pickles.
    shutil.copytree(PACKAGE, code, ignore=shutil.ignore_patterns("__pycache__"))
    mlflow.pyfunc.save_model(
        packed,
        loader_module="confshape.model.pyfunc",
        data_path=str(export),
        code_paths=[str(code)],
        mlflow_model=model,
        signature=_signature(framing.shape if framing.is_bytes else None),
        # A build's suffix, such as +cpu, is on no public index.
        pip_requirements=[f"{name}=={installed_version(name).partition('+')[0]}" for name in _REQUIREMENTS],
        metadata={"labels": list(parts.labels)},
    )
    return packed


def _signature(shape: tuple[int, ...] | None) -> ModelSignature:
    """A table has no shape: its model takes raw rows, and checks their columns itself."""
    return ModelSignature(
        inputs=Schema([TensorSpec(np.dtype(np.uint8), (-1, *shape))]) if shape else None,
        outputs=Schema([TensorSpec(np.dtype(str), (-1,))]),
        params=ParamSchema([ParamSpec("probabilities", "boolean", False)]),
    )
