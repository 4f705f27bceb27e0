"""The child process that writes to MLflow.

It reads one JSON request a line, and answers each with `{"run_id": ...}`. `{}` is a sign of life during a
long answer. After `{"problem": ...}` it ends, since what it knows of MLflow's state may be wrong.
When its input closes, the driver has died: it marks the open runs as killed, and ends.
"""

import contextlib
import gc
import json
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from confshape.machine import collector_paused
from confshape.results.processes import reserve_stdout
from confshape.results.tracking.causes import describe
from confshape.results.tracking.child import end_with_parent
from confshape.results.tracking.experiments import list_runs, open_experiment, read_idle_experiment
from confshape.results.tracking.overview import Overview
from confshape.results.tracking.runs import Runs
from confshape.store.trial import Trial

if TYPE_CHECKING:
    from mlflow import MlflowClient

# Short, so that it is gone before the next driver's worker writes to the same runs.
_LAST_SECONDS = 3


def main() -> None:
    requests: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    serving = threading.Event()
    threading.Thread(target=_read, args=(requests, serving), daemon=True).start()
    answers = reserve_stdout()

    def answer(**fields: Any) -> None:
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(fields), file=answers, flush=True)

    try:
        runs = _open(answer)
        serving.set()
        for line in iter(requests.get, None):
            answer(run_id=_carry_out(runs, json.loads(line)))
        runs.abandon()
    except Exception as error:
        answer(problem=describe(error))
    finally:
        end_with_parent()


def _read(requests: queue.SimpleQueue[str | None], serving: threading.Event) -> None:
    for line in sys.stdin:
        # The driver may die in the middle of a line.
        if line.endswith("\n"):
            requests.put(line)
    requests.put(None)
    if serving.is_set():
        time.sleep(_LAST_SECONDS)
    end_with_parent()


class _LazyClient:
    """An `MlflowClient` that is created on first use, since importing MLflow takes seconds."""

    def __init__(self, tracking_uri: str) -> None:
        self.tracking_uri = tracking_uri

    def __getattr__(self, name: str) -> Any:
        return getattr(_connect_once(self.tracking_uri), name)


@cache
def _connect_once(uri: str) -> "MlflowClient":
    # Imports leave hundreds of thousands of lasting objects, which the collector would walk again and again.
    with collector_paused():
        from confshape.results.tracking.database import connect

        client = connect(uri)
        gc.freeze()
    return client


def _open(show_life: Callable[[], None]) -> Runs:
    uri = os.environ["MLFLOW_TRACKING_URI"]
    client = cast("MlflowClient", _LazyClient(uri))
    sweep, sweep_id, artifact_root = sys.argv[1:]
    if experiment := read_idle_experiment(uri, sweep, sweep_id):
        experiment_id, runs = experiment
    else:
        experiment_id = open_experiment(client, sweep, Path(artifact_root))
        runs = []
        for page in list_runs(client, experiment_id, sweep_id):
            runs += page
            show_life()
    return Runs(client, experiment_id, sweep_id, runs)


def _carry_out(runs: Runs, request: dict[str, Any]) -> str | None:
    run_id = runs.log(Trial(**request["trial"]), request["limits"]) if request["trial"] else None
    if "best" in request:
        runs.mark_best(request["best"])
    if "overview" in request:
        runs.summarize(Overview(**request["overview"]))
    return run_id


if __name__ == "__main__":
    main()
