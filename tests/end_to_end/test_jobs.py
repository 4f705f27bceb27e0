"""Sweeps through Ray Jobs, on a real head that `cluster/machines.sh` starts with a stand-in for ssh."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import requests
from sklearn.datasets import load_digits

import confshape

MACHINES = Path(__file__).parents[2] / "cluster" / "machines.sh"
# As on another machine, nothing of the user's environment arrives. Ray keeps to loopback.
SSH = """#!/bin/sh
cd "$REMOTE" && exec env -i HOME="$REMOTE" PATH=/usr/bin:/bin RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 \\
  RAY_enable_worker_prestart=0 SPT_NOENV=1 CONFSHAPE_TEST_USER="$CONFSHAPE_TEST_USER" sh -c "$2"
"""
SECRET = "never-leaves-the-laptop"


def free_ports(number):
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(number)]
        return [server.getsockname()[1] for server in servers]


@pytest.fixture
def cluster(user, tmp_path):
    remote = tmp_path / "remote"
    remote.mkdir()
    # Without this file, Ray asks cloud metadata services what it runs on.
    (remote / "ray_bootstrap_config.yaml").write_text("{}")
    (tmp_path / "ssh").write_text(SSH)
    (tmp_path / "ssh").chmod(0o755)
    for name in ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"):
        user.environment.pop(name, None)
    port, dashboard, agent, client = free_ports(4)
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        settings = user.environment | {
            "PATH": f"{tmp_path}:{os.environ['PATH']}",
            "REMOTE": str(remote),
            "VENV": sys.prefix,
            "CLUSTER_HOME": str(remote / "it's home"),
            "PORT": str(port),
            "DASHBOARD_PORT": str(dashboard),
            "HEAD_OPTIONS": f"--num-cpus=1 --num-gpus=0 --temp-dir={scratch} --object-store-memory=100000000 "
            f"--dashboard-agent-listen-port={agent} --ray-client-server-port={client} "
            "--min-worker-port=0 --max-worker-port=0",
        }
        try:
            subprocess.run([MACHINES, "start", "me@127.0.0.1"], env=settings, check=True, timeout=120)
            token = (user.personal / ".ray" / "auth_token").read_text()
            url, home = f"http://127.0.0.1:{dashboard}", remote / "it's home"
            yield SimpleNamespace(url=url, home=home, token=token, scratch=Path(scratch))
        finally:
            subprocess.run([MACHINES, "stop", "me@127.0.0.1"], env=settings, check=True, timeout=120)
        user.wait_for(
            lambda: not [each for each in user.processes() if each.name() in ("raylet", "gcs_server")]
        )


def test_a_sweep_is_submitted_left_stopped_continued_and_fetched(user, cluster, tmp_path):
    (user.folder / "matrix.csv").write_text("1,0.5\n0,1\n")
    (user.folder / ".env").write_text(SECRET)
    user.environment["MLFLOW_TRACKING_PASSWORD"] = SECRET
    parameters = {"network": "softmax", "objective": "confusion", "user_matrix": "matrix.csv"}
    # The padding is incompressible, and takes the file past the 100 MiB that Ray accepts for one job.
    digits = load_digits()
    padding = np.random.default_rng(0).integers(0, 256, 101 * 2**20, np.uint8)
    np.savez(
        user.folder / "digits.npz", x=digits.images.astype(np.uint8) * 15, y=digits.target, padding=padding
    )
    sweep = user.write("far", data={"train": "digits.npz", "classes": [1, 7]}, parameters=parameters)
    run = ("run", sweep, "--address", cluster.url)
    endless, short = ("--set", "epochs={values: [100000]}"), ("--set", "epochs={values: [2, 3]}")

    sent = user.json(*run, *endless, "--detach")
    assert (sent["name"], sent["address"], sent["attached"]) == ("far", cluster.url, False)
    assert "with other settings" in user.call(*run, *short, status=1)[1]
    follower = user.start(*run, *endless)
    assert f"Attached to {sent['job']}" in next(line for line in follower.stderr if "Note" not in line)
    assert any("The cluster's home is" in line for line in follower.stderr)
    follower.send_signal(signal.SIGINT)
    assert "Detached; the sweep goes on" in user.finish(follower, 130)[1]

    user.wait_for(lambda: confshape.list_sweeps(home=cluster.home))
    user.wait_for(
        lambda: [t for t in confshape.show("far", home=cluster.home).trials if t.state == "running"]
    )
    stopped = user.json("stop", "far")
    assert (stopped["state"], [trial["state"] for trial in stopped["trials"]]) == (
        "interrupted",
        ["interrupted"],
    )

    result = user.json(*run, *short)
    assert [(trial["point"], trial["state"]) for trial in result["trials"]] == [
        ({"epochs": 2}, "complete"),
        ({"epochs": 3}, "complete"),
    ]
    there = confshape.show("far", home=cluster.home)
    assert [trial["metrics"] for trial in result["trials"]] == [trial.metrics for trial in there.trials]
    assert result == confshape.show("far", home=user.home).to_json()
    finished = {run.info.run_id for run in user.runs("far")[1] if run.info.status == "FINISHED"}
    assert finished == {trial["run_id"] for trial in result["trials"]}
    assert confshape.pick("far", tmp_path / "model", home=user.home).trial == result["best"]
    assert "seed was 0, and is now 1" in user.call(*run, *short, "--set", "seed=1", status=2)[1]

    for endpoint in ("/api/jobs/", "/api/v0/logs/file"):
        assert requests.get(cluster.url + endpoint, timeout=30).status_code == 401
    headers = {"Authorization": f"Bearer {cluster.token}"}
    jobs = requests.get(f"{cluster.url}/api/jobs/", headers=headers, timeout=30).json()
    assert sorted(job["status"] for job in jobs if "-run-" in str(job["submission_id"])) == [
        "FAILED",
        "STOPPED",
        "SUCCEEDED",
    ]
    # Three runs shared one upload of the data. No job printed weights, and no download archive remains.
    assert sum("-upload-" in str(job["submission_id"]) for job in jobs) == 2
    download_logs = list(cluster.scratch.glob("session_2*/logs/job-driver-confshape-download-*"))
    assert len(download_logs) == 2
    assert all(path.stat().st_size < 2000 for path in download_logs)
    user.wait_for(lambda: not list(cluster.scratch.glob("session_2*/logs/*.tar")))
    files = [path for root in (cluster.scratch, cluster.home, user.home) for path in root.rglob("*")]
    for content in (json.dumps(jobs).encode(), *(path.read_bytes() for path in files if path.is_file())):
        assert SECRET.encode() not in content
        assert cluster.token.encode() not in content

    user.environment["RAY_AUTH_TOKEN"] = "0" * 64
    assert "Cannot authenticate" in user.call("fetch", "far", status=1)[1]
