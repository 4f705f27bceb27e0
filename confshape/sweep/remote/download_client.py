"""The local side of `fetch`: validates a cluster's archives and adds them to the home, the trial log last."""

import json
import re
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console
from safetensors import SafetensorError, deserialize

from confshape.errors import InputError, SweepError, suggest
from confshape.home import Home, digest, write_atomically
from confshape.results.formatting import count
from confshape.results.summary import SweepResult
from confshape.results.tracking import Tracker, tracking_uri
from confshape.results.tracking.uris import sqlite_path
from confshape.store.documents import get_document_path
from confshape.store.result_store import ResultStore, get_result_path
from confshape.store.sweep_header import SweepHeader, deserialize_header
from confshape.store.trial import deserialize_trial
from confshape.store.trial_log import TrialLog
from confshape.sweep.browsing import findings
from confshape.sweep.remote.addresses import Destination
from confshape.sweep.remote.protocol import MANIFEST_FILE, compute_weights_hash, get_result_key

# The only paths that a cluster may write to.
_STORE_PATH = re.compile(
    r"documents/([0-9a-f]{2})/\1[0-9a-f]{30}\.json"
    r"|networks/([0-9a-f]{2})/\2[0-9a-f]{30}(\.[0-9a-f]{32})?\.safetensors"
)


def check_same_sweep(local_log: TrialLog, remote_sweep_id: str | None) -> None:
    """Raise `InputError` if fetching the sweep `remote_sweep_id` would replace another sweep.

    A copy that has no results may be replaced, since a sweep without results can start afresh.
    """
    if not local_log.exists or remote_sweep_id == local_log.header.sweep_id:
        return
    if not local_log.is_copy or local_log.has_results:
        raise InputError(
            f"This home has a sweep {local_log.header.name!r} that is not the cluster's, and the cluster's "
            "results would replace it. Use another name, or point CONFSHAPE_HOME at another home."
        )


def download_sweep(
    download_archive: Callable[[list[str], Path], None],
    home: Home,
    name: str,
    destination: Destination,
    console: Console,
) -> SweepResult:
    """Copy the sweep `name` from a cluster into `home`, and return its results.

    Args:
        download_archive: Takes the paths to exclude, and the path to write the cluster's next archive to.
        home: The local home directory.
        name: The sweep's name.
        destination: The cluster's address, and the local base directory of the sweep.
        console: Receives warnings.

    Raises:
        InputError: If the cluster has no such sweep, or local results would be lost.
        SweepError: If a response is invalid.
    """
    trial_log = TrialLog.for_sweep(home, name)
    stored_files = [*home.path.glob("documents/*/*.json"), *home.path.glob("networks/*/*.safetensors")]
    excluded_paths = {path.relative_to(home.path).as_posix() for path in stored_files}
    while True:
        with tempfile.TemporaryDirectory(prefix="confshape-") as directory:
            archive_path = Path(directory, "download.tar")
            download_archive(sorted(excluded_paths), archive_path)
            # "r:" refuses compression, so no member is larger than the download.
            with _wrap_response_errors(destination.address), tarfile.open(archive_path, "r:") as archive:
                members = {member.name: member for member in archive}
                manifest = json.loads(_read_member(archive, members[MANIFEST_FILE]))
                header = _read_header(manifest, name, destination.address)
                if _is_same_home(trial_log.read(), header):
                    return SweepResult.from_trial_log(trial_log)
                check_same_sweep(trial_log, header.sweep_id)
                home.create()
                for path in manifest["files"]:
                    _add_file(home, path, _read_member(archive, members[path]), manifest["weights"])
                if not manifest["more"]:
                    break
                if excluded_paths.issuperset(manifest["files"]):
                    raise ValueError("it announces more files, but has no new one")
                excluded_paths.update(manifest["files"])
    header = replace(
        header, base_directory=destination.base_directory, driver={"address": destination.address}
    )
    with trial_log.open_for_writing(name):
        with _wrap_response_errors(destination.address):
            _warn_of_different_weights(home, manifest["weights"], console)
            trials = map(deserialize_trial, manifest["trials"])
            _overwrite_log(home, trial_log, TrialLog.from_records(trial_log.directory, header, trials))
        destination.save(trial_log)
        _log_to_mlflow(home, trial_log, console)
    return SweepResult.from_trial_log(trial_log)


@contextmanager
def _wrap_response_errors(address: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, SafetensorError, tarfile.TarError) as error:
        raise SweepError(f"The response from {address} is damaged: {error!r}.") from None


def _read_member(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    file = archive.extractfile(member) if member.isfile() and not member.issparse() else None
    if file is None:
        raise ValueError(f"{member.name} is not a regular file")
    return file.read()


def _read_header(manifest: dict[str, Any], name: str, address: str) -> SweepHeader:
    if manifest["header"] is None:
        hint = suggest(name, manifest["names"]) if manifest["names"] else "Its home holds no sweeps."
        raise InputError(f"There is no sweep {name!r} at {address}. {hint}")
    header = deserialize_header(manifest["header"])
    if header.name != name:
        raise ValueError(f"it describes the sweep {header.name!r}, not {name!r}")
    return header


def _is_same_home(local_log: TrialLog, remote_header: SweepHeader) -> bool:
    """Return whether the cluster's home is the local one. A copy never has the original's `driver`."""
    return local_log.exists and replace(local_log.header, state=remote_header.state) == remote_header


def _add_file(home: Home, path: str, content: bytes, weights_hashes: dict[str, str]) -> None:
    if not _STORE_PATH.fullmatch(path):
        raise ValueError(f"{path} is not a path of the store")
    if path.startswith("networks/"):
        deserialize(content)
        _add_result_file(home, path, content, weights_hashes[get_result_key(path)])
    elif get_document_path(digest(json.loads(content)["content"])) != path:
        raise ValueError(f"the content of {path} does not have that hash")
    elif not (home.path / path).exists():
        write_atomically(home.path / path, content)


def _add_result_file(home: Home, path: str, content: bytes, weights_hash: str) -> None:
    """As in `ResultStore.add_result`, the first weights under a key stay, and get only their own logits."""
    store = ResultStore(home, {})
    key = get_result_key(path)
    output_path = home.path / path
    weights_path = home.path / get_result_path(key)
    with store.lock_key(key):
        if output_path.exists():
            return
        if output_path == weights_path:
            store.write_weights_file(key, content)
        elif weights_path.exists() and compute_weights_hash(weights_path.read_bytes()) == weights_hash:
            write_atomically(output_path, content)


def _overwrite_log(home: Home, local_log: TrialLog, remote_log: TrialLog) -> None:
    # A log that cannot be shown must fail here, before it replaces one that can.
    SweepResult.from_trial_log(remote_log).to_json()
    for path in map(get_document_path, remote_log.get_document_references()):
        if not (_STORE_PATH.fullmatch(path) and (home.path / path).exists()):
            raise ValueError(f"it lacks {path}")
    check_same_sweep(local_log, remote_log.header.sweep_id)
    remote_trials = {(trial.number, trial.ended) for trial in remote_log.list_trials()}
    local_trials = {(trial.number, trial.ended) for trial in local_log.list_trials() if trial.finished}
    if (lost_trials := local_trials - remote_trials) and not local_log.is_copy:
        raise InputError(
            f"The sweep {remote_log.header.name!r} was continued on this machine, and fetching would lose "
            f"{count(len(lost_trials), 'trial')}. Point CONFSHAPE_HOME at another home."
        )
    local_log.overwrite(remote_log)


def _warn_of_different_weights(home: Home, weights_hashes: dict[str, str], console: Console) -> None:
    different_count = sum(
        compute_weights_hash((home.path / path).read_bytes()) != weights_hash
        for key, weights_hash in weights_hashes.items()
        if _STORE_PATH.fullmatch(path := get_result_path(key))
    )
    if different_count:
        console.print(
            f"Warning: this home keeps its own version of {count(different_count, 'network')}, which differs "
            "through rounding, so exports can differ from the leaderboard. An empty home gets the cluster's."
        )


def _log_to_mlflow(home: Home, trial_log: TrialLog, console: Console) -> None:
    uri = tracking_uri(home.path)
    if not sqlite_path(uri):
        # The cluster's driver logs to a shared server itself.
        return

    def record_run_id(number: int, run_id: str) -> None:
        trial_log.record_changes({number: {"run_id": run_id}})

    header = trial_log.header
    result = SweepResult.from_trial_log(trial_log)
    # No local process would ever end a run that was logged as running.
    summary = None if result.state == "running" else partial(findings, home, trial_log)
    tracker = Tracker(
        uri, home.artifacts, header.name, header.sweep_id, record_run_id, result.limits, summary
    )
    for trial in trial_log.list_trials():
        if trial.state != "running":
            tracker.submit(trial)
    tracker.mark_best(result.best)
    if unlogged_count := tracker.close():
        console.print(
            f"Warning: MLflow lacks {count(unlogged_count, 'trial')}. {tracker.problem} "
            "Fetch again to log them."
        )
    elif tracker.problem:
        console.print(f"Warning: MLflow's summary run may be out of date. {tracker.problem}")
