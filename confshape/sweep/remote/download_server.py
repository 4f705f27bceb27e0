"""The cluster's side of `fetch`: a tar archive of a sweep's records and the files that the client lacks."""

import io
import json
import tarfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

from confshape.home import Home
from confshape.store.documents import DocumentStore, get_document_path
from confshape.store.result_store import ResultStore, get_result_path
from confshape.store.sweep_header import serialize_header
from confshape.store.trial import serialize_trial_fields
from confshape.store.trial_log import TrialLog
from confshape.sweep.remote.protocol import MANIFEST_FILE, compute_weights_hash, get_result_key

# Bounds the temporary disk space on both sides, and the progress that an interrupted fetch loses.
MAX_ARCHIVE_BYTES = 512 * 2**20


def write_download_archive(home: Home, name: str, excluded_paths: Collection[str], output_path: Path) -> None:
    """Write the manifest of the sweep `name`, and its files up to about `MAX_ARCHIVE_BYTES`.

    Args:
        home: The cluster's home directory.
        name: The sweep's name. If there is no such sweep, the manifest's `header` is None.
        excluded_paths: The files that the client has, relative to its home directory.
        output_path: Where to write the archive.
    """
    manifest = _build_manifest(home, name, set(excluded_paths))
    content = json.dumps(manifest).encode()
    member = tarfile.TarInfo(MANIFEST_FILE)
    member.size = len(content)
    with tarfile.open(output_path, "w", dereference=True) as archive:
        archive.addfile(member, io.BytesIO(content))
        for path in manifest.get("files", ()):
            archive.add(home.path / path, path)


def _build_manifest(home: Home, name: str, excluded_paths: set[str]) -> dict[str, Any]:
    trial_log = TrialLog.for_sweep(home, name).read()
    if not trial_log.exists:
        return {"header": None, "names": TrialLog.list_sweep_names(home)}
    header = serialize_header(trial_log.header) | {"state": trial_log.state}
    all_paths = _list_sweep_files(home, trial_log)
    missing_paths = [path for path in all_paths if path not in excluded_paths]
    paths = []
    byte_count = 0
    for path in missing_paths:
        paths.append(path)
        byte_count += (home.path / path).stat().st_size
        if byte_count >= MAX_ARCHIVE_BYTES:
            break
    has_more = len(paths) < len(missing_paths)
    # The last archive hashes every network, so that the client can tell which of its own differ.
    keys = {
        get_result_key(path) for path in (paths if has_more else all_paths) if path.startswith("networks/")
    }
    return {
        "header": header,
        "trials": [] if has_more else [serialize_trial_fields(vars(t)) for t in trial_log.list_trials()],
        "files": paths,
        "weights": {
            key: compute_weights_hash((home.path / get_result_path(key)).read_bytes()) for key in keys
        },
        "more": has_more,
    }


def _list_sweep_files(home: Home, trial_log: TrialLog) -> list[str]:
    """Return the sweep's documents, weights and logits. Each network's weights precede its logits."""
    store = ResultStore(home, {})
    paths = [get_document_path(reference) for reference in sorted(trial_log.get_document_references())]
    for key in sorted(DocumentStore(home).get_result_keys(trial_log.get_network_set_references())):
        paths.append(get_result_path(key))
        paths += [path.relative_to(home.path).as_posix() for path in store.list_logits_files(key)]
    return paths
