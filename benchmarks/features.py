"""Seconds for each feature, through the command line and through Python, on small and large problems.

    python -m benchmarks.features [PROBLEM ...] [--features 'run again' predict] [--cpu-time]

A command's time includes starting Python. The Python functions share one process, in which each is timed on
its second call; a sweep's two runs go to two homes. `python -m benchmarks.loading` times reading data.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification

import confshape
from benchmarks.timing import seconds, time_with_children

RATES = {"learning_rate": {"values": [0.003, 0.01]}}


def digits(folder: Path) -> tuple[dict, str]:
    return {"data": {"train": "digits"}, "parameters": RATES | {"model": "pairwise", "sets": 2}}, "digits"


def mnist(folder: Path) -> tuple[dict, str]:
    parameters = RATES | {"model": "pairwise", "epochs": 1, "sets": 2, "augment": 1}
    return {
        "data": {"train": "mnist"},
        "limits": [{"actual": 7, "max": 0.05}],
        "parameters": parameters,
    }, "mnist"


def table(folder: Path) -> tuple[dict, str]:
    x, y = make_classification(200_000, 40, n_informative=12, weights=[0.95], random_state=0)
    path = str(folder / "table.csv")
    pd.DataFrame(x.round(4)).add_prefix("x").assign(label=y).to_csv(path, index=False)
    parameters = RATES | {"epochs": 2}
    return {"data": {"train": path}, "limits": [{"actual": 1, "max": 0.2}], "parameters": parameters}, path


def hundred(folder: Path) -> tuple[dict, str]:
    """A hundred classes of 32x32 colour images."""
    random, y, path = np.random.default_rng(0), np.arange(20_000) % 100, str(folder / "images.npz")
    patterns = random.integers(64, size=(100, 3, 32, 32), dtype=np.uint8)
    np.savez(path, x=patterns[y] + random.integers(192, size=(len(y), 3, 32, 32), dtype=np.uint8), y=y)
    return {"data": {"train": path}, "parameters": RATES | {"model": "shared-trunk", "epochs": 1}}, path


PROBLEMS = {each.__name__: each for each in (digits, mnist, table, hundred)}


def command(home: Path, *arguments: object) -> None:
    line = [sys.executable, "-m", "confshape", *map(str, arguments)]
    subprocess.run(line, env=os.environ | {"CONFSHAPE_HOME": str(home)}, capture_output=True, check=True)


def measure(name: str, folder: Path, selected_features: list[str], clock: Callable[[], float]) -> None:
    sweep, data = PROBLEMS[name](folder)
    file, model, page, samples = (folder / each for each in ("sweep.yaml", "model", "report.html", "x.npy"))
    file.write_text(json.dumps(sweep | {"name": name}))
    np.save(samples, np.zeros((1000, 28, 28) if name == "mnist" else (1000, 8, 8), np.uint8))
    inputs = samples if data == name else data
    again = ["decision=argmax" if name == "table" else "coupling=voting"]
    home = folder / "home"
    cli = partial(command, home)
    run = partial(confshape.run, file, progress=False)
    features = {
        "check": (("check", file), partial(confshape.check, file, home=home)),
        "run": (("run", file), partial(run, home=folder / "other home")),
        "run again": (("run", file), partial(run, home=home)),
        "show": (("show", name), partial(confshape.leaderboard, name, home=home)),
        "analyze": (("analyze", name), partial(confshape.analyze, name, home=home)),
        "report": (("report", name, "--out", page), partial(confshape.report, name, page, home=home)),
        "pick": (
            ("pick", name, "--trial", 0, "--out", model),
            partial(confshape.pick, name, model, trial=0, home=home),
        ),
        "pick afresh": (
            ("pick", name, "--trial", 0, "--set", *again),
            partial(confshape.pick, name, trial=0, overrides=again, home=home),
        ),
        "evaluate": (("evaluate", model, data), partial(confshape.evaluate, model, data)),
        "predict": (("predict", model, inputs), lambda: confshape.load(model).predict(inputs)),
    }
    if unknown_features := set(selected_features) - set(features):
        raise SystemExit(f"Unknown --features {sorted(unknown_features)}; expected any of {list(features)}.")
    for feature, (arguments, function) in features.items():
        if selected_features and feature not in selected_features:
            # Later features need the sweep and its export.
            if feature in ("run", "pick"):
                cli(*arguments)
            continue
        command_seconds = seconds(partial(cli, *arguments), clock=clock)
        if feature != "run":
            function()
        python_seconds = seconds(function, clock=clock)
        times = f"{command_seconds:7.2f} s by command{python_seconds:7.2f} s in Python"
        print(f"{name:8}{feature:12}{times}", flush=True)


def measure_start_up(clock: Callable[[], float]) -> None:
    with tempfile.TemporaryDirectory() as home:
        cli = partial(command, Path(home))
        print(f"--help: {seconds(partial(cli, '--help'), 7, clock):.2f} s")
        quickstart = Path(__file__).parents[1] / "sweeps" / "quickstart.yaml"
        print(
            f"The quick-start sweep: {seconds(partial(cli, 'run', quickstart), 1, clock):.1f} s", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("problems", nargs="*", choices=PROBLEMS)
    parser.add_argument("--features", nargs="+", default=[], help="time only these")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; omits Ray's workers")
    options = parser.parse_args()
    clock = time_with_children if options.cpu_time else time.monotonic
    if not options.features:
        measure_start_up(clock)
    for name in options.problems or PROBLEMS:
        with tempfile.TemporaryDirectory() as directory:
            measure(name, Path(directory), options.features, clock)


if __name__ == "__main__":
    main()
