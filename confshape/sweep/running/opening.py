"""Bringing a sweep's trial log into line with its file, before it runs."""

import os
import platform
import time
import uuid
from typing import Any

from confshape.data.splits import Splits
from confshape.errors import InputError
from confshape.home import Home
from confshape.store.documents import DocumentStore
from confshape.store.result_store import ResultStore
from confshape.store.sweep_header import BorrowedReferences, InputHashes, SweepHeader
from confshape.store.trial_log import TrialLog
from confshape.sweep.file.definition import Definition
from confshape.sweep.running import continuation

_UNFINISHED: dict[str, Any] = {"state": "interrupted", "reason": None, "curves": {}}


def open_sweep(
    trial_log: TrialLog, definition: Definition, splits: Splits, borrowed: BorrowedReferences
) -> None:
    """Write the header for `definition`, and update the stored trials that its edits affect.

    Raises:
        InputError: If the sweep has results that new trials could not be compared with.
    """
    previous = trial_log.header if trial_log.exists else None
    settings = continuation.settings(definition)
    hashes = InputHashes(continuation.get_split_hashes(splits), definition.get_file_hashes())
    if cause := continuation.refusal(trial_log, definition, hashes.splits):
        if trial_log.has_results:
            raise InputError(cause)
        # With no result to protect, the sweep starts afresh.
        trial_log.clear_trials()
    elif previous:
        settings = previous.settings | settings
        hashes = previous.hashes | hashes
    spec = definition.to_json()
    goals = [(goal.name, goal.goal) for goal in definition.goals]
    stopping = spec.get("early_terminate"), goals
    if previous and stopping != (previous.spec.get("early_terminate"), previous.goals):
        # Checkpoints are still there, so judging the trials again costs no training.
        judged = [trial for trial in trial_log.trials.values() if trial.rungs]
        trial_log.record_changes(
            {t.number: {"rungs": {}} | (_UNFINISHED if t.state == "pruned" else {}) for t in judged}
        )
    trial_log.write_header(
        SweepHeader(
            sweep_id=previous.sweep_id if previous else uuid.uuid4().hex,
            created=previous.created if previous else time.time(),
            name=definition.spec.name,
            driver={"host": platform.node(), "pid": os.getpid()},
            state="running",
            base_directory=str(definition.folder),
            trial_count=definition.trials,
            goals=goals,
            settings=settings,
            hashes=hashes,
            spec=spec,
            borrowed=borrowed,
            preprocessing=splits.preprocessing,
            is_synchronous=previous.is_synchronous if previous else False,
        )
    )
    # A constant that has become a dimension now belongs to the old trials' points too.
    points = {
        n: definition.space.locate(t.parameters, t.point) | t.point for n, t in trial_log.trials.items()
    }
    trial_log.record_changes(
        {n: {"point": point} for n, point in points.items() if point != trial_log.trials[n].point}
    )


def reopen_for_retry(trial_log: TrialLog, home: Home) -> list[int]:
    """The trials that failed, and those that have lost a network."""
    store, documents, numbers = ResultStore(home, {}), DocumentStore(home), []
    for trial in trial_log.trials.values():
        sets = {reference for repeat in trial.repeats for reference in repeat["pool"].values()}
        keys = documents.get_result_keys(sets)
        if trial.state == "failed" or not all(map(store.is_trained, keys)):
            numbers.append(trial.number)
    results: dict[str, Any] = {"metrics": {}, "spread": {}, "confusion": {}, "repeats": []}
    trial_log.record_changes(dict.fromkeys(numbers, _UNFINISHED | results))
    return numbers
