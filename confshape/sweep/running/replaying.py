"""Running one trial again in this process, where a debugger can follow it. The home is left untouched."""

import tempfile
from pathlib import Path
from typing import Any

from confshape.errors import InputError
from confshape.execution.local_training import run_tasks_in_process
from confshape.home import Home
from confshape.results.summary import SweepResult
from confshape.store.fit_result import FitResult
from confshape.store.result_store import ResultStore
from confshape.store.trial_log import TrialLog
from confshape.sweep.networks.jobs import jobs_of
from confshape.sweep.running import continuation
from confshape.sweep.running.workloads import borrowed_by, workload_for


def replay(home: Home, trial_log: TrialLog, name: int | str, device: str) -> dict[str, Any]:
    """The trial's `recorded` and `replayed` state, reason and metrics."""
    if device not in ("cpu", "cuda"):
        raise InputError(f"The device must be cpu or cuda, not {device!r}.")
    trial = SweepResult.from_trial_log(trial_log).find(name)
    # Its own parameters, since an edit may have taken its point out of the sweep.
    constants = {"parameters": trial.parameters} if trial.parameters else {}
    definition = continuation.stored_definition(trial_log, constants)
    splits = continuation.stored_data(definition, trial_log, home)
    borrowed = borrowed_by(definition, continuation.get_split_hashes(splits), home)
    stored = ResultStore(home, {})
    with tempfile.TemporaryDirectory(prefix="confshape-") as folder:
        workload = workload_for(definition, splits, Home(Path(folder)), borrowed)
        for job in (*jobs_of(borrowed.pools), *borrowed.teachers.values()):
            workload.store.add_result(
                FitResult(job.key, stored.load_statistics(job.key), stored.load_weights(job.key), {})
            )
        plan = workload.plan_trial(trial.point)
        run_tasks_in_process(plan.tasks, workload.learner, workload.data, workload.store, device == "cuda")
        fields = plan.post_processing.run()
    return {
        "name": trial_log.header.name,
        "trial": trial.number,
        "recorded": {"state": trial.state, "reason": trial.reason, "metrics": trial.metrics},
        "replayed": {
            "state": fields["state"],
            "reason": fields["reason"],
            "metrics": fields.get("metrics", {}),
        },
    }
