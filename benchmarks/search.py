"""Asynchronous `bayes`: how busy it keeps 24 slots, what it finds, and how often its trials diverge.

    python -m benchmarks.search [utilization] [quality] [divergence]

utilization  A real sweep on a local Ray node that claims 24 CPUs. Each call sleeps for 1 to 9 s.
quality      The product's search on the Hartmann-6 function, with the same durations on a simulated clock.
divergence   Real networks on scikit-learn's digits, with learning rates that diverge at the high end.
"""

import argparse
import heapq
import json
import os
import random
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import confshape
from confshape.store.trial import Trial
from confshape.sweep.file.loading import load
from confshape.sweep.running.search import Search
from tests.support.cluster import Cluster
from tests.support.local import run_locally

SLOT_COUNT = 24
TRIAL_COUNT = 400
SEEDS = range(10)
PARAMETERS = {f"x{index}": {"min": 0.0, "max": 1.0} for index in range(6)}
SLEEPING_FUNCTION = """
import random, time

def fit(parameters):
    start = time.time()
    time.sleep(random.Random(repr(parameters)).uniform(1, 9))
    return {"loss": sum((x - 0.3) ** 2 for x in parameters.values()), "start": start, "end": time.time()}
"""
HARTMANN_WEIGHTS = np.array([1.0, 1.2, 3.0, 3.2])
HARTMANN_SCALES = np.array(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
)
HARTMANN_CENTERS = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)
DIVERGING_SWEEP = {
    "data": {"train": "digits"},
    "method": "bayes",
    "run_cap": 60,
    "parameters": {
        "network": "mlp",
        "optimizer": "sgd",
        "epochs": 3,
        "learning_rate": {"min": 1e-4, "max": 1e6, "log": True},
        "weight_decay": {"min": 1e-4, "max": 1, "log": True},
    },
}


@contextmanager
def create_function_sweep(**keys):
    """Yield the path of a bayes sweep over the sleeping function."""
    with tempfile.TemporaryDirectory() as directory:
        sweep = {"name": "search", "function": "job:fit", "metric": "loss", "method": "bayes"}
        Path(directory, "job.py").write_text(SLEEPING_FUNCTION)
        path = Path(directory, "sweep.yaml")
        path.write_text(json.dumps(sweep | {"run_cap": TRIAL_COUNT, "parameters": PARAMETERS} | keys))
        yield path


def measure_utilization() -> None:
    with create_function_sweep() as path, Cluster() as cluster:
        cluster.start("head", cpus=SLOT_COUNT)
        command = [sys.executable, "-m", "confshape", "run", path, "--address", cluster.address, "--json"]
        environment = os.environ | cluster.environment | {"CONFSHAPE_HOME": str(path.parent / "home")}
        result = json.loads(
            subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
        )
    starts, ends = np.array(
        [[trial["metrics"][key] for trial in result["trials"]] for key in ("start", "end")]
    )
    running_counts = ((starts <= starts[:, None]) & (starts[:, None] < ends)).sum(1)
    all_started_time = starts[running_counts == SLOT_COUNT].min()
    windows = {
        "from the first call to the end of the last": (starts.min(), ends.max()),
        "from when all workers run to the end of the last call": (all_started_time, ends.max()),
        "from when all workers run to the start of the last call": (all_started_time, starts.max()),
    }
    for name, (first, last) in windows.items():
        busy_seconds = (ends.clip(first, last) - starts.clip(first, last)).sum()
        print(f"Slots busy {name} ({last - first:.0f} s): {busy_seconds / SLOT_COUNT / (last - first):.1%}")


def evaluate_hartmann(point: dict[str, float]) -> float:
    distances = HARTMANN_SCALES * (np.array(list(point.values())) - HARTMANN_CENTERS) ** 2
    return float(-HARTMANN_WEIGHTS @ np.exp(-distances.sum(1)))


def simulate_search(seed: int, wave_size: int | None, trial_count: int) -> tuple[float, float]:
    """Return the best value, and the simulated seconds that the search takes."""
    with create_function_sweep(seed=seed, run_cap=trial_count) as path:
        search = Search(load(path), [], uses_waves=bool(wave_size))
    durations = random.Random(seed)
    running: list[tuple[float, int, dict]] = []
    values = []
    now = 0.0
    while search.remaining_count or running:
        free_count = (0 if running else wave_size) if wave_size else SLOT_COUNT - len(running)
        for number, point in search.ask(free_count).items():
            heapq.heappush(running, (now + durations.uniform(1, 9), number, point))
        now, number, point = heapq.heappop(running)
        values.append(evaluate_hartmann(point))
        search.tell(Trial(number, point, "complete", point, metrics={"loss": values[-1]}))
    return min(values), now


def measure_quality() -> None:
    for trial_count, seeds in ((100, SEEDS), (TRIAL_COUNT, SEEDS), (100, range(50))):
        best_values = []
        for name, wave_size in (("asynchronous", None), ("waves of 8", 8)):
            values, seconds = np.transpose([simulate_search(seed, wave_size, trial_count) for seed in seeds])
            best_values.append(values)
            title = f"{trial_count} trials, {len(seeds)} seeds, {name}"
            print(f"{title}: {format_mean(values)} in {seconds.mean():.0f} s", flush=True)
        print(f"  difference: {format_mean(best_values[0] - best_values[1])}; the minimum is -3.322")


def format_mean(values: np.ndarray) -> str:
    return f"{values.mean():.3f} ± {values.std(ddof=1) / np.sqrt(len(values)):.3f} (standard error)"


def measure_divergence() -> None:
    tell = Search.tell

    def tell_without_failures(search: Search, trial: Trial) -> None:
        tell(search, replace(trial, state="interrupted") if trial.state == "failed" else trial)

    for name, tell_function in (("ranked last", tell), ("ignored", tell_without_failures)):
        with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as home:
            run_locally(patch)
            patch.setattr(Search, "tell", tell_function)
            sweeps = (DIVERGING_SWEEP | {"name": f"seed-{seed}", "seed": seed} for seed in SEEDS)
            results = [confshape.run(sweep, home=home, progress=False) for sweep in sweeps]
        has_diverged = np.array([[trial.state == "failed" for trial in result.trials] for result in results])
        print(
            f"Diverged trials {name}: {has_diverged.mean():.0%} of all trials diverge, "
            f"{has_diverged[:, :8].mean():.0%} of the 8 random ones, "
            f"{has_diverged[:, 8:].mean():.0%} of the rest",
            flush=True,
        )


def main() -> None:
    parts = {"utilization": measure_utilization, "quality": measure_quality, "divergence": measure_divergence}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=list(parts))
    for name in parser.parse_args().parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
