"""A sweep on an autoscaling cluster, from no worker node to three and back, with one node killed.

    RAY_ADDRESS=HOST:PORT python -m benchmarks.autoscaling [SWEEP.yaml] [--home DIRECTORY]

The cluster's nodes must be processes of this machine, as with Ray's `FakeMultiNodeProvider`: a head without
CPUs, 0 to 3 workers, and an idle timeout of under a minute. The script kills one worker's raylet.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import ray
from mlflow import MlflowClient

from benchmarks.faults import require
from confshape.results.tracking import tracking_uri

NODE_COUNT = 3
SECONDS_BEFORE_KILL = 25
SCALE_DOWN_TIMEOUT_SECONDS = 180
SWEEP = {
    "name": "autoscaling",
    "data": {"train": "digits"},
    "repeats": 3,
    "checkpoint_every": "3s",
    "parameters": {
        "network": "mlp",
        "batch_size": 8,
        "epochs": 60,
        "optimizer": {"values": ["adamw", "sgd"]},
        "dropout_1": {"min": 0, "max": 0.5, "step": 0.1},
    },
}


def list_worker_nodes() -> list[dict]:
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


def kill_node(node: dict) -> None:
    """Kill the raylet of `node`, and its workers."""
    argument = f"--raylet_socket_name={node['RayletSocketName']}"
    (raylet,) = [
        process for process in psutil.process_iter(["cmdline"]) if argument in (process.info["cmdline"] or ())
    ]
    for process in (*raylet.children(recursive=True), raylet):
        process.kill()


def watch_cluster(driver: subprocess.Popen) -> None:
    """Print each change in the number of nodes, and kill one, until the driver and all nodes are gone."""
    start_time = time.monotonic()
    node_counts = [-1]
    kill_time = end_time = None
    has_killed = False
    while end_time is None or node_counts[-1]:
        nodes = list_worker_nodes()
        seconds = time.monotonic() - start_time
        if len(nodes) != node_counts[-1]:
            node_counts.append(len(nodes))
            print(f"{seconds:5.0f} s: {len(nodes)} worker nodes", flush=True)
        if kill_time is None and len(nodes) == NODE_COUNT:
            kill_time = seconds + SECONDS_BEFORE_KILL
        if end_time is None and driver.poll() is not None:
            end_time = seconds
            print(f"{seconds:5.0f} s: the sweep ended with status {driver.returncode}", flush=True)
        if end_time is None and kill_time and seconds > kill_time and not has_killed:
            kill_node(nodes[0])
            has_killed = True
            print(f"{seconds:5.0f} s: killed a node", flush=True)
        require(seconds < (end_time or seconds) + SCALE_DOWN_TIMEOUT_SECONDS, "idle nodes were not removed")
        time.sleep(0.5)
    require(node_counts[1] == 0, "the cluster did not start without workers")
    require(has_killed, f"the sweep did not run on {NODE_COUNT} nodes for {SECONDS_BEFORE_KILL} s")


def check_trials(result: dict, home: Path) -> None:
    """Require one finished MLflow run per trial, with the trial's matrices."""
    client = MlflowClient(tracking_uri(home))
    runs = client.search_runs([client.get_experiment_by_name(result["name"]).experiment_id])
    statuses = sorted((run.info.run_id, run.info.status) for run in runs if "summary" not in run.data.tags)
    trials = result["trials"]
    require({trial["state"] for trial in trials} == {"complete"}, "not every trial is complete")
    require(statuses == sorted((trial["run_id"], "FINISHED") for trial in trials), f"the runs are {statuses}")
    with tempfile.TemporaryDirectory() as directory:
        for trial in trials:
            for split, matrix in trial["confusion"].items():
                path = client.download_artifacts(trial["run_id"], f"confusion/{split}.json", directory)
                require(
                    json.loads(Path(path).read_text()) == matrix, f"trial {trial['number']}'s matrix differs"
                )
    print(f"All {len(trials)} trials completed once, with their matrices in MLflow.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sweep", nargs="?", type=Path)
    parser.add_argument("--home", type=Path)
    options = parser.parse_args()
    ray.init("auto", logging_level="ERROR", log_to_driver=False)
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile("w+") as output:
        home = (options.home or Path(directory, "home")).absolute()
        default_sweep = Path(directory, "sweep.yaml")
        default_sweep.write_text(json.dumps(SWEEP))
        command = [sys.executable, "-m", "confshape", "run", options.sweep or default_sweep, "--json"]
        driver = subprocess.Popen(command, stdout=output, env=os.environ | {"CONFSHAPE_HOME": str(home)})
        watch_cluster(driver)
        require(driver.returncode == 0, "the sweep failed")
        output.seek(0)
        check_trials(json.load(output), home)


if __name__ == "__main__":
    main()
