"""The processes in which MLflow runs.

MLflow is configured through environment variables and module-level state. In a process of its own it
cannot disturb a user's MLflow session or be disturbed by one, does not compete for the scheduler's
interpreter lock, and can be stopped in the middle of a request that hangs.
"""

import os
import signal
import subprocess
import sys
import threading
from typing import IO, NoReturn

from confshape.results import processes
from confshape.results.tracking.uris import client_variables

_FIXED = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    # The tracker retries, after looking at what arrived. A blind retry could create a run twice.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
}
_DEFAULTS = {"MLFLOW_HTTP_REQUEST_TIMEOUT": "10"}
# `mlflow.set_active_model` exports these, and would claim the sweep's metrics for the user's model.
_DROPPED = ("MLFLOW_ACTIVE_MODEL_ID", "_MLFLOW_ACTIVE_MODEL_ID")


def start(
    module: str, uri: str, *arguments: str, stdout: int | IO[str], stderr: IO[str]
) -> subprocess.Popen[str]:
    """Runs a module of this package, which must call `end_with_parent` when its standard input closes."""
    inherited = {name: value for name, value in os.environ.items() if name not in _DROPPED}
    # The URI may hold a password, and any user of the machine can read a command line.
    own = client_variables(uri) | processes.import_path()
    return subprocess.Popen(
        processes.command(f"{__package__}.{module}", *arguments),
        env=_DEFAULTS | inherited | _FIXED | own,
        stdin=subprocess.PIPE,
        stdout=stdout,
        stderr=stderr,
        text=True,
        # Ctrl-C must not reach it: interrupted trials are logged afterwards.
        start_new_session=True,
    )


def end_with_parent() -> NoReturn:
    """Ends this child and all that it started. A pipe closes however its writer dies, even by kill -9."""
    os.killpg(os.getpid(), signal.SIGKILL)
    raise SystemExit


def watch_parent() -> None:
    """For a child that reads no requests: it ends as soon as its standard input closes."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        end_with_parent()

    threading.Thread(target=watch, daemon=True).start()
