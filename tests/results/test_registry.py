import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from mlflow import MlflowClient
from mlflow.utils.file_utils import local_file_uri_to_path

from confshape.data.builtin import BUILTIN
from confshape.data.preprocessing import Preprocessing
from confshape.errors import InputError, SweepError
from confshape.methods.decision import offset_rule
from confshape.model.classifier import load
from confshape.model.folder import save
from confshape.model.parts import Network, Parts
from confshape.results.tracking.registry import register
from confshape.training.architectures import Architecture

PREDICT = """
import json, sys, mlflow, numpy
model, x = mlflow.pyfunc.load_model("models:/my digits@champion"), numpy.load("x.npy")
labels, p = model.predict(x), model.predict(x, params={"probabilities": True})
print(json.dumps([labels.tolist(), p.tolist(), sys.modules["confshape"].__file__]))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    weight = np.random.default_rng(0).normal(size=(3, 64)).astype(np.float32)
    weights = {
        "output.weight": weight - weight.mean(1, keepdims=True),
        "output.bias": np.zeros(3, np.float32),
    }
    network = Network(Architecture("softmax", (), (1, 8, 8), 3), weights, "classes")
    rule = offset_rule(np.array([0, 1, 0]))
    save(
        Parts(
            ("2", "é", "007"),
            Preprocessing.of_builtin(BUILTIN["digits"]).to_json(),
            (network,),
            None,
            rule,
            {},
        ),
        tmp_path / "export",
    )
    monkeypatch.chdir(tmp_path)
    return Path("export")


def test_a_registered_model_predicts_in_a_new_process(uri, folder, tmp_path):
    client = MlflowClient(uri)
    run_id = client.create_run(client.create_experiment("sweep", (tmp_path / "files").as_uri())).info.run_id
    client.set_terminated(run_id, end_time=5)
    for name in ("uv.lock", "pyproject.toml", "export/private.txt"):
        (tmp_path / name).write_text("")
    assert register(uri, tmp_path / "files", folder, "sweep", run_id, "my digits", "champion") == 1

    version, run = client.get_model_version_by_alias("my digits", "champion"), client.get_run(run_id)
    assert (version.run_id, run.info.status, run.info.end_time) == (run_id, "FINISHED", 5)
    logged = client.get_logged_model(run.outputs.model_outputs[0].model_id)
    packed = Path(local_file_uri_to_path(logged.artifact_location))
    assert not {path.suffix for path in packed.rglob("*")} & {".pkl", ".pyc", ".nbi", ".nbc", ".lock"}
    assert sorted(path.name for path in packed.glob("data/*/*")) == ["model.json", "weights.safetensors"]
    for name in ("requirements.txt", "conda.yaml"):
        assert "torch==" in (text := (packed / name).read_text())
        assert "confshape" not in text

    x = np.random.default_rng(1).integers(256, size=(50, 1, 8, 8), dtype=np.uint8)
    np.save("x.npy", x)
    expected = load(folder).classify(x)
    folder.rename("gone")
    environment = os.environ | {"MLFLOW_TRACKING_URI": uri}
    done = subprocess.run([sys.executable, "-c", PREDICT], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    labels, p, source = json.loads(done.stdout)
    assert (labels, p) == (expected[0].tolist(), expected[1].tolist())
    assert set(labels) == {"2", "é", "007"}
    assert source.endswith("code/confshape/__init__.py")
    assert not Path("mlruns").exists()


def test_the_alias_moves_to_a_new_version_even_if_the_run_is_gone(uri, folder, tmp_path):
    client = MlflowClient(uri)
    client.create_registered_model("digits")
    client.create_model_version("digits", str(tmp_path))
    client.set_registered_model_alias("digits", "champion", "1")
    assert register(uri, tmp_path / "files", folder, "sweep", "0" * 32, "digits", "champion") == 2
    version = client.get_model_version_by_alias("digits", "champion")
    assert (int(version.version), version.run_id or None) == (2, None)
    assert list((tmp_path / "files").rglob("MLmodel"))
    assert not Path("mlruns").exists()


@pytest.mark.parametrize(
    ("name", "alias"),
    [("a", "Latest"), ("a", "v2"), ("a", "my best"), ("a", ""), ("a/b", "c"), ("a@b", "c"), (" ", "c")],
)
def test_bad_names_are_refused_before_anything_is_made(folder, tmp_path, name, alias):
    with pytest.raises(InputError, match="alias" if name == "a" else "registered model"):
        register(f"sqlite:///{tmp_path}/new.db", tmp_path / "files", folder, "sweep", None, name, alias)
    assert [path.name for path in tmp_path.iterdir()] == ["export"]


def test_a_server_that_is_down_is_named_without_credentials(folder, tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        with pytest.raises(SweepError, match=f"at http://{address}: .*refused") as caught:
            register(f"http://ann:hunter2@{address}", tmp_path, folder, "sweep", None, "digits", "champion")
    assert "hunter2" not in str(caught.value)
