"""`sweeps/series-a.yaml` from start to exit, beside the tutorial script, extrapolated from three trials."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import confshape
from benchmarks.sweeps import WORKS, run_peer, timed
from confshape.data.splits import prepare
from confshape.home import Home
from confshape.machine import allotted_cpus

SWEEP_PATH = Path(__file__).parents[2] / "sweeps" / "series-a.yaml"
NETWORK_COUNT = 900
TUTORIAL_TRIAL_COUNT = 3


def time_sweep(directory: Path, kernel_cache: Path) -> tuple[float, str]:
    """Return the seconds that a new process takes with an empty home, and each trial's test error."""
    directory.mkdir()
    (directory / "downloads").symlink_to(Home.find().downloads)
    environment = {"CONFSHAPE_HOME": str(directory), "TRITON_CACHE_DIR": str(kernel_cache)}
    seconds = timed(["confshape", "run", str(SWEEP_PATH)], directory, environment)
    trials = confshape.show("series-a", home=directory).trials
    return seconds, ", ".join(
        f"{trial.parameters['selection']} {trial.metrics['test/error']:.2%}" for trial in trials
    )


def time_tutorial_trial(directory: Path) -> float:
    """Return the mean interval between the ends of trials, which leaves out the script's start-up."""
    directory.mkdir()
    plan = {
        "epochs": 24,
        "batch_size": 128,
        "points": WORKS["pool"].points[:TUTORIAL_TRIAL_COUNT],
        "trials": TUTORIAL_TRIAL_COUNT,
        "cores": allotted_cpus(),
        "device": "cuda",
    }
    run_peer("tutorial", plan, prepare(train="mnist", cache=Home.find().downloads), directory)
    end_times = [path.stat().st_mtime for path in (directory / "logits").iterdir()]
    return (max(end_times) - min(end_times)) / (TUTORIAL_TRIAL_COUNT - 1)


def run_section() -> Iterator[tuple[str, None]]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        times = {}
        for state in ("empty", "filled"):
            times[state], errors = time_sweep(directory / state, directory / "kernels")
            yield f"With the kernel cache {state}: {times[state]:.1f} s; test errors: {errors}", None
        trial_seconds = time_tutorial_trial(directory / "tutorial")
        total_seconds = trial_seconds * NETWORK_COUNT
        ratio = total_seconds / times["empty"]
        yield (
            f"The tutorial script: {trial_seconds:.1f} s a trial, {total_seconds:,.0f} s, {ratio:.0f}x",
            None,
        )
