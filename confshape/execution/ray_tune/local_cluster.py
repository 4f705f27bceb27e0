"""A private, single-node Ray cluster. It starts in the background, and this module does not import Ray."""

import os
import secrets
import signal
import site
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from confshape.errors import SweepError
from confshape.machine import allotted_cpus

_STARTUP_TIMEOUT_SECONDS = 180

# Runs its arguments, and kills its process group when standard input closes, even if the driver is killed.
_SUPERVISOR = 'exec 3<&0; (read _ <&3; kill -9 0) & exec "$@" 3<&- </dev/null'

_START_OPTIONS = (
    "--head",
    "--disable-usage-stats",
    # A private cluster needs no dashboard, autoscaler or log forwarding.
    "--include-dashboard=false",
    "--no-monitor",
    "--include-log-monitor=false",
    # Free ports, so that several sweeps can run on one machine.
    "--port=0",
    "--min-worker-port=0",
    "--max-worker-port=0",
    "--dashboard-agent-listen-port=0",
)


class LocalCluster:
    """Runs `ray start` with an environment of its own: loopback only, token on, no metadata requests.

    Args:
        directory: An empty directory with a short path, for Ray's sockets and logs.
        use_gpus: Whether Ray detects the machine's GPUs.

    Attributes:
        token_environment: The variables that a driver needs to authenticate.
    """

    def __init__(self, directory: Path, use_gpus: bool) -> None:
        self._directory = directory
        self._log_path = directory / "start.log"
        self.token_environment = _get_token_environment()
        # Ray sends requests to cloud metadata addresses unless its home directory holds this file.
        (directory / "ray_bootstrap_config.yaml").write_text("{}")
        environment = {
            "HOME": str(directory),
            "PYTHONUSERBASE": site.getuserbase(),
            # With usage statistics off, `ray start` still reports that fact, unless the URL is invalid.
            "RAY_USAGE_STATS_REPORT_URL": "disabled",
            # Despite its name, this binds all of Ray to loopback on Linux too.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            # Tune's workers have their own runtime environment, so prestarted processes would go unused.
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
        }
        command = [sys.executable, "-P", "-m", "ray.scripts.scripts", "start", *_START_OPTIONS]
        command += [f"--temp-dir={directory}", f"--num-cpus={allotted_cpus()}"]
        # The Ray Client server cannot be turned off, and does not accept port 0.
        command.append(f"--ray-client-server-port={_find_free_port()}")
        command += [] if use_gpus else ["--num-gpus=0"]
        with self._log_path.open("w") as log:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _SUPERVISOR, "ray-supervisor", *command],
                env=os.environ | self.token_environment | environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                # Ctrl-C must not reach Ray, because the driver still stores the outputs that it holds.
                start_new_session=True,
            )

    def wait_for_address(self) -> str:
        """Return the address for `ray.init`, once the cluster runs.

        Raises:
            SweepError: If Ray fails to start, or times out.
        """
        hint = "Check the machine's load, and that the temporary directory (TMPDIR) has free space."
        try:
            exit_status = self._process.wait(_STARTUP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise SweepError(f"Ray did not start within {_STARTUP_TIMEOUT_SECONDS} seconds. {hint}") from None
        if exit_status:
            last_line = self._log_path.read_text(errors="replace").strip().rpartition("\n")[2]
            raise SweepError(f"Ray failed to start, with exit status {exit_status}: {last_line} {hint}")
        port = (self._directory / "ray_current_cluster").read_text().strip().rpartition(":")[2]
        # `ray.init` would replace "127.0.0.1" with the machine's external address, where nothing listens.
        return f"[::ffff:127.0.0.1]:{port}"

    def close(self) -> None:
        """Kill the cluster's processes. They hold no state that outlives the sweep."""
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()


def _find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _get_token_environment() -> dict[str, str]:
    """Ray reads its token once per process, so the user's token is used if there is one."""
    if os.environ.get("RAY_AUTH_TOKEN") or os.environ.get("RAY_AUTH_TOKEN_PATH"):
        return {}
    default_path = Path.home() / ".ray" / "auth_token"
    if default_path.is_file():
        return {"RAY_AUTH_TOKEN_PATH": str(default_path)}
    return {"RAY_AUTH_TOKEN": _create_process_token()}


@cache
def _create_process_token() -> str:
    return secrets.token_hex(32)
