"""The entry point of a job on the head node. It starts in the directory that was uploaded with the job."""

import json
import os
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from confshape.errors import InputError, SweepError
from confshape.home import Home
from confshape.machine import terminate_like_interrupt
from confshape.results.terminal import plain_console
from confshape.sweep.remote.protocol import (
    DATA_DIRECTORY,
    ERROR_PREFIX,
    PART_FILE,
    REQUEST_FILE,
    RESPONSE_PREFIX,
)
from confshape.sweep.remote.uploads import PartCache

# Holds what `ray.init` adds to its arguments inside a job.
_JOB_CONFIG_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"


def run_requested_sweep(home: Home, request: dict[str, Any]) -> None:
    """Run the `sweep` of `request`, after extracting the files in its `parts`."""
    from confshape.sweep.file.loading import read
    from confshape.sweep.file.source import Source
    from confshape.sweep.running.driver import run_sweep

    if request["parts"]:
        PartCache(home).extract_files(request["parts"], Path.cwd())
    base_directory = Path(request["folder"]).absolute()
    base_directory.mkdir(parents=True, exist_ok=True)
    os.environ["CONFSHAPE_DATA"] = str(Path(DATA_DIRECTORY).absolute())
    # Workers get the package from the driver. If they inherited the working directory, each would download
    # the data, and a node that shares the head's temporary directory would first delete the driver's copy.
    job_config = json.loads(os.environ[_JOB_CONFIG_VARIABLE])
    os.environ[_JOB_CONFIG_VARIABLE] = json.dumps(job_config | {"runtime_env": {}})
    console = plain_console(stderr=True)
    console.print(f"The cluster's home is {home.path}.")
    definition = read(Source.from_mapping(request["sweep"], base_directory), ())
    run_sweep(definition, home, None, console, request["retry"])


def inspect_home(home: Home, request: dict[str, Any]) -> None:
    """Respond with the id of the sweep `name`, and with those of `parts` that must be uploaded."""
    from confshape.store.trial_log import TrialLog

    trial_log = TrialLog.for_sweep(home, request["name"]).read_header()
    sweep_id = trial_log.header.sweep_id if trial_log.exists else None
    _print_response(
        {"sweep_id": sweep_id, "missing_parts": PartCache(home).list_missing_parts(request["parts"])}
    )


def store_part(home: Home, request: dict[str, Any]) -> None:
    """Cache the part that was uploaded with this job."""
    PartCache(home).add_part(Path(PART_FILE).read_bytes())
    _print_response({})


def serve_download(home: Home, request: dict[str, Any]) -> None:
    """Write a download archive where the dashboard serves it, and remove it when the job is stopped."""
    from confshape.execution.ray_tune.submission import DOWNLOAD_TIMEOUT_SECONDS, locate_log_directory
    from confshape.sweep.remote.download_server import write_download_archive

    node_id, log_directory = locate_log_directory()
    archive_path = log_directory / f"confshape-download-{uuid.uuid4().hex}.tar"
    # Connecting to Ray has replaced the SIGTERM handler.
    with terminate_like_interrupt(), suppress(KeyboardInterrupt):
        try:
            archive_path.touch(0o600)
            write_download_archive(home, request["name"], request["excluded_paths"], archive_path)
            _print_response({"node_id": node_id, "file_name": archive_path.name})
            time.sleep(DOWNLOAD_TIMEOUT_SECONDS)
        finally:
            archive_path.unlink(missing_ok=True)


def _print_response(response: dict[str, Any]) -> None:
    print(RESPONSE_PREFIX + json.dumps(response), flush=True)


_ACTIONS = {
    "run": run_requested_sweep,
    "inspect": inspect_home,
    "upload": store_part,
    "download": serve_download,
}


def main(action: str) -> int:
    """Run `action` on the job's request, and return the exit status."""
    # A relative path starts in the user's home, because Ray deletes the job's working directory.
    home = Home(Path.home() / Path(os.environ.get("CONFSHAPE_HOME") or ".confshape").expanduser())
    try:
        with terminate_like_interrupt():
            _ACTIONS[action](home, json.loads(Path(REQUEST_FILE).read_bytes()))
    except (InputError, SweepError, OSError) as error:
        print(ERROR_PREFIX + json.dumps(str(error)), flush=True)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
