"""Whole sweeps on MNIST, from start to exit: confshape beside hand-written scripts that do the same work.

    python -m benchmarks.sweeps [grid] [pool] [floor] [--peers tuned optuna] [--epochs N]

Each contender is a new process with an empty home, on the same cores and the same splits. The test error
shows that it did the work: the mean over all networks, or for the pool that of the coupled model.
confshape compiles its kernel once for each installation; a run that has to do so takes some seconds more.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path

import numpy as np

import confshape
from benchmarks.peers.training import FLOORS
from confshape.data.splits import Splits, prepare
from confshape.home import Home
from confshape.machine import allotted_cpus
from confshape.methods.combining import fit_combiner

RATES, SEEDS = [0, 0.1, 0.25, 0.5], 3
PAPER = {
    "model": "pairwise",
    "network": "small-cnn",
    "optimizer": "adadelta",
    "batch_size": 128,
    "epochs": 24,
}
PEERS = {
    "tutorial": ("ray_tune", "tutorial"),
    "tuned": ("ray_tune", "tuned"),
    "optuna": ("plain_optuna",),
    "stacked": ("stacked",),
}
# The peers' Ray stays on loopback, and neither it nor MLflow reports usage.
PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
}


@dataclass(frozen=True)
class Work:
    sweep: dict
    # What each of a peer's trials trains. A search has none.
    points: list[dict]
    peers: tuple[str, ...]


WORKS = {
    "grid": Work(
        {
            "data": {"train": "mnist", "classes": ["2", "7"]},
            "repeats": SEEDS,
            "parameters": PAPER | {"dropout_1": {"values": RATES}, "dropout_2": {"values": RATES}},
        },
        [
            {"classes": [0, 1], "seed": seed, "dropout_1": first, "dropout_2": second}
            for seed, first, second in product(range(SEEDS), RATES, RATES)
        ],
        tuple(PEERS),
    ),
    "pool": Work(
        {"data": {"train": "mnist"}, "parameters": PAPER},
        [
            {"classes": pair, "seed": seed, "dropout_1": 0, "dropout_2": 0}
            for seed, pair in enumerate(combinations(range(10), 2))
        ],
        ("tutorial", "tuned", "optuna"),
    ),
    "floor": Work(
        {
            "data": {"train": "mnist"},
            "method": "bayes",
            "run_cap": 256,
            "parameters": {"network": "softmax", "optimizer": "adagrad", "batch_size": 200, "epochs": 10}
            | {"objective": "confusion", "user_matrix": {"floor": {"min": FLOORS[0], "max": FLOORS[1]}}},
        },
        [],
        ("tutorial", "tuned", "optuna"),
    ),
}


def timed(arguments: list[str], folder: Path, environment: dict[str, str]) -> float:
    inherited = {k: v for k, v in os.environ.items() if k not in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI")}
    own = {"PYTHONPATH": str(Path(__file__).parents[1])} | environment
    start = time.monotonic()
    done = subprocess.run(
        [sys.executable, "-m", *arguments], cwd=folder, env=inherited | own, capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(f"{arguments[0]} failed:\n{done.stderr[-3000:]}")
    return time.monotonic() - start


def run_confshape(sweep: dict, folder: Path) -> tuple[float, list[float]]:
    (folder / "sweep.yaml").write_text(json.dumps(sweep | {"name": "benchmark"}))
    (folder / "downloads").symlink_to(Home.find().downloads)
    seconds = timed(["confshape", "run", "sweep.yaml"], folder, {"CONFSHAPE_HOME": str(folder)})
    trials = confshape.show("benchmark", home=folder).trials
    return seconds, [repeat["metrics"]["test/error"] for trial in trials for repeat in trial.repeats]


def run_peer(peer: str, plan: dict, splits: Splits, folder: Path) -> tuple[float, list[float]]:
    (folder / "work.json").write_text(json.dumps(plan))
    (folder / "logits").mkdir()
    # With this file in its home, Ray does not ask cloud metadata services what it runs on.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    for (split, data), part in product(splits.sets.items(), "xy"):
        np.save(folder / f"{split}-{part}.npy", getattr(data, part))
    script, *style = PEERS[peer]
    seconds = timed(
        [f"benchmarks.peers.{script}", str(folder), *style], folder, PRIVATE | {"HOME": str(folder)}
    )
    networks = sorted(map(np.load, (folder / "logits").iterdir()), key=lambda each: each["classes"].tolist())
    if len(networks) != plan["trials"]:
        raise SystemExit(f"{peer} trained {len(networks)} of {plan['trials']} networks.")
    scores = [each["logits"] for each in networks]
    if scores[0].shape[1] < len(splits.labels):
        log_odds = np.stack([each[:, 0] - each[:, 1] for each in scores], 1)
        scores = [fit_combiner("wu-lin-weng", "none", len(splits.labels)).log_p(log_odds)]
    return seconds, [np.mean(each.argmax(1) != splits.sets["test"].y) for each in scores]


def compare(name: str, peers: list[str], epochs: int | None, trials: int | None) -> None:
    work = WORKS[name]
    parameters = work.sweep["parameters"] | ({"epochs": epochs} if epochs else {})
    sweep = (
        work.sweep | {"parameters": parameters} | ({"run_cap": trials} if trials and not work.points else {})
    )
    plan = {key: parameters[key] for key in ("epochs", "batch_size")}
    plan |= {"points": work.points, "trials": len(work.points) or sweep["run_cap"], "cores": allotted_cpus()}
    splits = prepare(**sweep["data"], cache=Home.find().downloads)
    print(f"{name}: {plan['trials']} networks, {plan['epochs']} epochs, {plan['cores']} cores")
    ours = None
    for contender in ("confshape", *(peer for peer in work.peers if peer in peers)):
        with tempfile.TemporaryDirectory() as folder:
            if contender in PEERS:
                seconds, errors = run_peer(contender, plan, splits, Path(folder))
            else:
                seconds, errors = run_confshape(sweep, Path(folder))
        ours = ours or seconds
        quality = f"test error {np.mean(errors):.2%}, least {min(errors):.2%}"
        print(f"  {contender:10}{seconds:8.1f} s{seconds / ours:6.1f}x   {quality}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("works", nargs="*", default=list(WORKS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--epochs", type=int, help="fewer, for a quick look")
    parser.add_argument("--trials", type=int, help="of the floor search")
    given = parser.parse_args()
    for name in given.works:
        compare(name, given.peers, given.epochs, given.trials)


if __name__ == "__main__":
    main()
