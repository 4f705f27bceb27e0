"""Adds this release's stored files to the tests. Run it once: `python -m tests.releases.make`."""

import json
import os
import shutil
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
from sklearn.datasets import load_digits, load_iris

import confshape

HERE = Path(__file__).parent
# Sweeps remember their folder, so it is one that says nothing of the machine.
FOLDER = Path("/tmp/confshape-release")
OWN_CODE = """\
from torch import nn


def network(shape, outputs):
    return nn.Sequential(nn.Linear(shape[0], 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, outputs))


def parabola(parameters):
    return {"validation/loss": (parameters["x"] - 1) ** 2}
"""
DIGITS = {"train": "digits", "classes": [2, 7, 9], "max_train": 150}
FLOWERS = {"train": "flowers.csv", "validation": 0.4}
SMALL = {"epochs": 6, "batch_size": 16}
SWEEPS = {
    "pairs": {
        "data": DIGITS,
        "parameters": SMALL
        | {
            "model": "pairwise",
            "widths": [2, 2, 4],
            "sets": 2,
            "coupling": {"values": ["wu-lin-weng", "learned"]},
        },
    },
    "pooled": {
        "data": DIGITS,
        "pool": "pairs",
        "parameters": {"model": "pairwise", "sets": 0, "top_k": 2, "calibration": "platt"},
    },
    "halved": {
        "data": DIGITS,
        "early_terminate": {"min_epochs": 2, "eta": 3},
        "parameters": SMALL | {"network": "softmax", "learning_rate": {"values": [0.0001, 0.001, 0.01]}},
    },
    "limited": {
        "data": FLOWERS,
        "limits": [{"actual": "virginica", "max": 0.4}],
        "parameters": SMALL | {"network": "own:network", "epochs": 30},
    },
    "function": {
        "function": "own:parabola",
        "metric": "validation/loss",
        "parameters": {"x": {"values": [0, 1]}},
    },
}


def write_inputs():
    iris = load_iris(as_frame=True)
    table = iris.data.assign(long=np.where(iris.data.iloc[:, 0] > 6, "yes", "no"))
    table.assign(label=iris.target_names[iris.target]).to_csv("flowers.csv", index=False)
    table[::15].to_csv("flowers-new.csv", index=False)
    np.save("digits-new.npy", load_digits().images[[2, 7, 9, 12, 17, 19]].astype(np.uint8) * 15)
    Path("own.py").write_text(OWN_CODE)


def main():
    target = HERE / confshape.__version__
    if target.exists():
        sys.exit(f"{target} exists, and a release's files are never made again.")
    FOLDER.mkdir()
    os.chdir(FOLDER)
    write_inputs()
    expected = {}
    for name, keys in SWEEPS.items():
        Path(f"{name}.yaml").write_text(json.dumps({"name": name} | keys, indent=1))
        with patch("platform.node", return_value="localhost"):
            expected[name] = {"show": confshape.run(f"{name}.yaml", home="home").to_json()}
        if "data" in keys:
            inputs = "flowers-new.csv" if keys["data"] is FLOWERS else "digits-new.npy"
            confshape.pick(name, Path("exports", name), home="home")
            expected[name] |= {"inputs": inputs, "predict": confshape.predict(Path("exports", name), inputs)}
    Path("expected.json").write_text(json.dumps(expected))
    # MLflow's copy is made again from the rest.
    skipped = shutil.ignore_patterns("mlflow.db*", "artifacts", ".gitignore", "*lock", "__pycache__")
    shutil.copytree(FOLDER, target, ignore=skipped)
    shutil.rmtree(FOLDER)


if __name__ == "__main__":
    main()
