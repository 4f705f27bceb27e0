"""Many tiny trials: the driver's processor time per trial, and whether its memory grows.

    python -m benchmarks.scale [--trials 10000] [--method random] [--learners network function]

A `network` trial is one epoch of softmax regression on scikit-learn's digits, with two matrices. A `function`
trial returns one number. The driver is stopped when the last trial is stored, while MLflow is catching up.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import confshape

PART_COUNT = 5
LEARNING_RATE = {"learning_rate": {"min": 1e-3, "max": 1, "log": True}}
SWEEPS = {
    "network": {
        "data": {"train": "digits"},
        "parameters": {"network": "softmax", "epochs": 1} | LEARNING_RATE,
    },
    "function": {"function": "job:fit", "metric": "loss", "parameters": LEARNING_RATE},
}
FUNCTION_SOURCE = "def fit(parameters):\n    return parameters['learning_rate']\n"


def is_finished(home: Path) -> bool:
    return any(
        json.loads(path.read_text())["state"] == "finished" for path in home.glob("sweeps/*/sweep.json")
    )


def sample_driver(driver: psutil.Popen, home: Path) -> np.ndarray:
    """Return rows of times, resident megabytes and processor seconds of all the driver's threads."""
    samples = []
    while driver.poll() is None and not is_finished(home):
        with contextlib.suppress(psutil.Error):
            samples.append((time.time(), driver.memory_info().rss / 1e6, sum(driver.cpu_times()[:2])))
        time.sleep(0.1)
    driver.kill()
    return np.array(samples).T


def measure_sweep(learner: str, method: str, trial_count: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        home = Path(directory)
        sweep = {"name": "scale", "method": method, "run_cap": trial_count} | SWEEPS[learner]
        (home / "sweep.yaml").write_text(json.dumps(sweep))
        (home / "job.py").write_text(FUNCTION_SOURCE)
        command = [sys.executable, "-m", "confshape", "run", home / "sweep.yaml"]
        environment = os.environ | {"CONFSHAPE_HOME": directory}
        driver = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        times, megabytes, cpu_seconds = sample_driver(driver, home)
        trials = confshape.show("scale", home=home).trials
    if [trial.state for trial in trials] != ["complete"] * trial_count:
        raise SystemExit(f"The {learner} sweep did not complete {trial_count} trials.")
    bounds = np.quantile([trial.ended for trial in trials], np.linspace(0, 1, PART_COUNT + 1))
    memory = np.interp(bounds, times, megabytes)
    total_seconds = np.interp(bounds[-1], times, cpu_seconds)
    startup_seconds = np.interp(bounds[0], times, cpu_seconds)
    # The first fifth is left out, because it fills the planning window and Ray's buffers.
    kilobytes = (memory[-1] - memory[1]) * 1000 / (trial_count * (PART_COUNT - 1) / PART_COUNT)
    print(
        f"{learner}: {trial_count:,} trials in {bounds[-1] - times[0]:.0f} s. "
        f"The driver used {total_seconds:.1f} s "
        f"of processor time, {startup_seconds:.1f} s of it before the first result: "
        f"{trial_count / total_seconds:.0f} trials a second in all, "
        f"{trial_count / (total_seconds - startup_seconds):.0f} after the first result.\n"
        f"  Memory by fifths: {', '.join(f'{size:.0f}' for size in memory)} MB, {kilobytes:.1f} kB a trial.",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--method", default="random")
    parser.add_argument("--learners", nargs="+", choices=list(SWEEPS), default=list(SWEEPS))
    options = parser.parse_args()
    for learner in options.learners:
        measure_sweep(learner, options.method, options.trials)


if __name__ == "__main__":
    main()
