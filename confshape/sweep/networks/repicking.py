"""A new second stage over stored networks, in this process and without a new trial."""

from collections.abc import Sequence
from typing import Any

from confshape.errors import InputError
from confshape.execution.local_training import run_tasks_in_process
from confshape.home import Home
from confshape.machine import allotted_cpus
from confshape.store.documents import DocumentStore
from confshape.store.result_store import ResultStore
from confshape.store.trial import Trial
from confshape.store.trial_log import TrialLog
from confshape.sweep.file.loading import Overrides, read_overrides
from confshape.sweep.networks.assembly import PostProcessor
from confshape.sweep.networks.borrowing import borrow
from confshape.sweep.networks.definition import NetworkSweep
from confshape.sweep.networks.jobs import jobs_of, merge, stored_pool
from confshape.sweep.networks.learner import NetworkLearner
from confshape.sweep.networks.parameters import PAIRWISE_KEYS, RULE_KEYS
from confshape.sweep.running import continuation

_SECOND_STAGE = (*PAIRWISE_KEYS, *RULE_KEYS)


def repick(
    home: Home, trial_log: TrialLog, trial: Trial, repeat: int, overrides: Overrides, sweeps: Sequence[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The new model's record and parameters. Its pool is the repeat's own, and all that `sweeps` trained."""
    changed = {
        place[1] if place[0] == "parameters" else place[0] for place, _, _ in read_overrides(overrides)
    }
    if wrong := sorted(changed - set(_SECOND_STAGE)):
        raise InputError(
            f"pick trains nothing, so it cannot set {wrong[0]}. It can set: {', '.join(_SECOND_STAGE)}."
        )
    # Another kind of rule replaces the old one, rather than clashing with it.
    is_new_rule = changed & {"offsets", "costs"} - trial.parameters.keys()
    kept = ("model", "network", "widths", "network_args", *PAIRWISE_KEYS, *(() if is_new_rule else RULE_KEYS))
    parameters = {key: value for key, value in trial.parameters.items() if key in kept}
    changes = {
        "method": "grid",
        "repeats": 1,
        "early_terminate": None,
        "pool": sweeps,
        "parameters": parameters,
    }
    definition = continuation.stored_definition(trial_log, changes, overrides)
    assert isinstance(definition, NetworkSweep)
    if definition.space.dimensions:
        raise InputError("pick takes one value for each key. A sweep file with `pool` can compare several.")
    configuration = definition.configure({})
    idle = sorted(changed & set(PAIRWISE_KEYS)) + (["--pool"] if sweeps else [])
    if idle and not configuration.is_pairwise:
        raise InputError(f"{idle[0]} has no effect on trial {trial.number}, a multiclass model.")

    splits, documents = continuation.stored_data(definition, trial_log, home), DocumentStore(home)
    settings = continuation.settings(definition)
    split_hashes = continuation.get_split_hashes(splits)
    own = stored_pool(documents, trial.repeats[repeat]["pool"])
    pool = merge(borrow(definition, settings, split_hashes, home, None).pool(configuration, 0), own)
    store = ResultStore.for_splits(home, splits)
    # Another sweep's networks have not seen this one's test sets if those differ.
    learner = NetworkLearner(store.predicted_splits)
    run_tasks_in_process(jobs_of([pool]), learner, splits.sets, store, thread_count=allotted_cpus())
    post_processor = PostProcessor(definition, splits, store.predicted_splits)
    fields = post_processor.create_job(configuration, [pool], store, documents).run()
    if fields["state"] != "complete":
        raise InputError(fields["reason"])
    second_stage = {key: value for key, value in configuration.parameters.items() if key in _SECOND_STAGE}
    first_stage = {key: value for key, value in trial.parameters.items() if key not in _SECOND_STAGE}
    return fields["repeats"][0], ({"model": parameters["model"]} if sweeps else first_stage) | second_stage
