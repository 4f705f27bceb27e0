"""The cost of browsing a sweep that has already run: `report`, `show`, and logging all of it to MLflow.

    python -m benchmarks.report NAME [--trials 1000]

With --trials, a copy of the sweep repeats its trials until it has that many. Logging is then left out.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import cycle
from pathlib import Path

from benchmarks.timing import time_with_children
from confshape.home import Home
from confshape.results.summary import SweepResult
from confshape.results.tracking import Tracker
from confshape.results.tracking.uris import sqlite_uri
from confshape.store.trial_log import TrialLog
from confshape.sweep.browsing import findings
from confshape.sweep.running import continuation


def measure(title: str, work: partial) -> None:
    start, used = time.monotonic(), time_with_children()
    work()
    print(f"{title}: {time.monotonic() - start:.2f} s; processor time {time_with_children() - used:.2f} s")


def enlarged(home: Home, trial_log: TrialLog, trials: int, folder: Path) -> Home:
    for part in ("documents", "networks", "downloads", "inputs"):
        (folder / part).symlink_to(home.path / part)
    name = trial_log.header.name
    with TrialLog.for_sweep(Home(folder), name).open_for_writing(name) as copy:
        copy.write_header(trial_log.header)
        sources = zip(range(trials), cycle(trial_log.trials.values()))
        copy.record_changes(
            {n: {k: v for k, v in vars(trial).items() if k != "number"} for n, trial in sources}
        )
    return Home(folder)


def log(trial_log: TrialLog, folder: Path, summary: partial) -> None:
    uri = sqlite_uri(folder / "mlflow.db")
    tracker = Tracker(
        uri, folder, "copy", "id", lambda *_: None, SweepResult.from_trial_log(trial_log).limits, summary
    )
    for trial in trial_log.trials.values():
        tracker.submit(trial)
    if tracker.close() or tracker.problem:
        raise SystemExit(tracker.problem)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--trials", type=int)
    given, home = parser.parse_args(), Home.find()
    trial_log = TrialLog.read_existing(home, given.name)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if given.trials:
            home = enlarged(home, trial_log, given.trials, folder)
        else:
            splits = continuation.stored_data(continuation.stored_definition(trial_log), trial_log, home)
            measure("Logging", partial(log, trial_log, folder, partial(findings, home, trial_log, splits)))
        page, environment = folder / "report.html", os.environ | {"CONFSHAPE_HOME": str(home.path)}
        run = partial(subprocess.run, env=environment, stdout=subprocess.DEVNULL, check=True)
        for command in (["--help"], ["show", given.name], ["report", given.name, "--out", str(page)]):
            measure(command[0], partial(run, [sys.executable, "-m", "confshape", *command]))
        print(f"The report has {page.stat().st_size / 1e6:.1f} MB.")


if __name__ == "__main__":
    main()
