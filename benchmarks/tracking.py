"""The processor time that logging to MLflow's SQLite store takes, the child process's included.

python -m benchmarks.tracking
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.timing import time_with_children
from confshape.results.tracking import Tracker
from confshape.results.tracking.uris import sqlite_uri
from confshape.store.trial import Trial

TRIALS = 200


def made_up(number: int) -> Trial:
    random, labels = np.random.default_rng(number), list("0123456789")
    return Trial(
        number,
        {f"parameter_{i}": i for i in range(15)},
        "complete",
        metrics={f"metric_{i}": random.random() for i in range(40)},
        curves={name: random.random(24).tolist() for name in ("loss", "error")},
        confusion={
            split: {"labels": labels, "counts": (random.poisson(3, (10, 10)) + np.diag([950] * 10)).tolist()}
            for split in ("validation", "test")
        },
    )


def seconds_to_log(home: Path, trials: list[Trial]) -> float:
    start = time_with_children()
    tracker = Tracker(sqlite_uri(home / "mlflow.db"), home, "benchmark", "id", lambda number, run_id: None)
    for trial in trials:
        tracker.submit(trial)
    if tracker.close():
        raise SystemExit(tracker.problem)
    return time_with_children() - start


def main() -> None:
    trials = [made_up(number) for number in range(TRIALS)]
    with tempfile.TemporaryDirectory() as folder:
        creating, starting, logging = (seconds_to_log(Path(folder), some) for some in ([], [], trials))
    print(f"Starting to log: {starting:.1f} s; with creating the database: {creating:.1f} s")
    print(f"Logging a trial: {(logging - starting) / TRIALS * 1000:.0f} ms")


if __name__ == "__main__":
    main()
