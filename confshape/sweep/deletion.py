"""Deleting a sweep, with its MLflow runs and the stored results that no other sweep uses."""

import shutil
from pathlib import Path
from typing import Any

from confshape.home import Home
from confshape.results.tracking import delete_runs, tracking_uri
from confshape.store.documents import DocumentStore
from confshape.store.result_store import ResultStore
from confshape.store.trial_log import TrialLog


def delete_sweep(home: Home, trial_log: TrialLog) -> dict[str, Any]:
    """Delete the sweep of `trial_log`. Exports and registered models stay.

    Returns:
        The sweep's `name`, and the numbers of `runs`, `networks` and `bytes` that were deleted.

    Raises:
        SweepError: If the sweep is running or MLflow is unreachable. Nothing is deleted then.
    """
    name = trial_log.header.name
    store = ResultStore(home, {})
    documents = DocumentStore(home)
    with trial_log.open_for_writing(name):
        keys = _get_used_keys(trial_log, documents)
        run_count = delete_runs(tracking_uri(home.path), name, trial_log.header.sweep_id)
        # A running sweep claims its keys under this lock before it tests whether the store has them.
        with store.lock_claims():
            others = [log.read() for log in TrialLog.list_logs(home) if log.directory != trial_log.directory]
            unused_keys = keys.difference(*(_get_used_keys(other, documents) for other in others))
            # The sweep ceases to exist with its header, so no record ever refers to a missing result.
            trial_log.header_path.unlink()
            sizes = [size for key in unused_keys if (size := store.remove_result(key))]
            # A running sweep writes a document just before the record that refers to it.
            if all(other.state != "running" for other in others):
                _remove_unshared_files(home, trial_log, others)
        shutil.rmtree(trial_log.directory)
    return {"name": name, "runs": run_count, "networks": len(sizes), "bytes": sum(sizes)}


def _remove_unshared_files(home: Home, trial_log: TrialLog, others: list[TrialLog]) -> None:
    shared_references = (other.get_document_references() for other in others)
    for reference in trial_log.get_document_references().difference(*shared_references):
        DocumentStore(home).remove(reference)
    shared_paths = (_get_input_paths(other, home) for other in others)
    for path in _get_input_paths(trial_log, home).difference(*shared_paths):
        path.unlink(missing_ok=True)


def _get_input_paths(trial_log: TrialLog, home: Home) -> set[Path]:
    """Return the home directory's copies of the data that was passed from Python."""
    paths = {Path(trial_log.header.settings.get(key, "")) for key in ("data.train", "data.test")}
    return {path for path in paths if path.parent == home.inputs}


def _get_used_keys(trial_log: TrialLog, documents: DocumentStore) -> set[str]:
    return trial_log.load_claimed_keys() | documents.get_result_keys(trial_log.get_network_set_references())
