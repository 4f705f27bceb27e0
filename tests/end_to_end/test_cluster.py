import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cluster import Cluster
from tests.support.team_server import TeamServer

pytestmark = pytest.mark.skipif(bool(TeamServer.missing()), reason=TeamServer.missing() or "")


def test_three_nodes_all_work_and_every_matrix_reaches_the_team_server(user, tmp_path):
    parameters = {"model": "pairwise", "batch_size": 8, "epochs": {"min": 60, "max": 71}}
    sweep = user.write("s", data={"train": "digits", "classes": [2, 7, 9]}, parameters=parameters)
    with Cluster() as cluster, TeamServer(tmp_path / "server") as server:
        user.environment |= cluster.environment | server.environment
        # Each node has more cores than GPUs, so only the GPUs can limit the workers.
        cluster.start("head", cpus=2, gpus=1)
        cluster.start("second", cpus=2, gpus=1)
        process = user.start("run", sweep, "--address", cluster.address, "--set", "resources.gpu=1", "--json")
        assert "2 GPU workers" in process.stderr.readline()
        cluster.start("late", cpus=2, gpus=1)
        out, err = user.finish(process)

        assert "3 GPU workers" in err
        assert "trains on its CPU" in err
        for name in ("head", "second", "late"):
            assert list((cluster.folder(name) / "kernels").rglob("*.nbc")), f"{name} trained nothing"
        trials = json.loads(out)["trials"]
        assert [trial["state"] for trial in trials] == ["complete"] * 12
        login = server.environment["MLFLOW_TRACKING_USERNAME"], server.secrets["user"]
        for trial in trials:
            for split, matrix in trial["confusion"].items():
                files = (
                    {"run_uuid": trial["run_id"], "path": f"confusion/{split}.{kind}"}
                    for kind in ("json", "png")
                )
                data, picture = (
                    server.request("GET", "/get-artifact", params=each, auth=login) for each in files
                )
                assert data.json() == matrix
                assert picture.content.startswith(b"\x89PNG")

        overrides = ["name=big", "seed=1", "resources.accelerator=H100", "max_time=15s"]
        options = [word for override in overrides for word in ("--set", override)]
        err = user.call("run", sweep, "--address", cluster.address, *options)[1]
        assert "a worker needs 1 CPU and 1 GPU (H100), and the nodes have: 2 CPU and 1 GPU." in err


def test_one_fault_of_each_kind_loses_and_doubles_nothing():
    root = Path(__file__).parents[2]
    command = [sys.executable, "-m", "benchmarks.faults", "--faults", "4", "--epochs", "30"]
    found = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=600)
    assert found.returncode == 0, found.stdout + found.stderr
    assert "4 faults (1 driver, 1 worker, 1 node, 1 tracking server)" in found.stdout
