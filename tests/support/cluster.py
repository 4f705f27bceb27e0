"""A real Ray cluster on loopback. Each node is its own process tree, with its own folder."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

# Ray's command line. It either keeps to loopback or lets nodes join, unless it is told the address.
_RAY = """
from ray._private import ray_constants, services
from ray.scripts.scripts import main
ray_constants.ENABLE_RAY_CLUSTER, services.get_node_ip_address = True, lambda address=None: "127.0.0.1"
main()
"""
_MARKER = "CONFSHAPE_TEST_NODE"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Cluster:
    """`environment` holds what a driver needs to join. GPUs are stand-ins, which Ray only counts."""

    def __init__(self):
        self._scratch = tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp", ignore_cleanup_errors=True)
        self._port, self._starters = free_port(), {}
        self.address = f"127.0.0.1:{self._port}"
        self.environment = {
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled",
        }

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for name in list(self._starters):
            self.kill(name)
        self._scratch.cleanup()

    def folder(self, name):
        return Path(self._scratch.name, name)

    def start(self, name, cpus=1, gpus=0):
        """The first node is the head."""
        folder, options = self.folder(name), [f"--address={self.address}"]
        if not self._starters:
            options = ["--head", f"--port={self._port}", "--include-dashboard=false"]
            options += [f"--ray-client-server-port={free_port()}", f"--dashboard-port={free_port()}"]
        options += [f"--num-cpus={cpus}", f"--num-gpus={gpus}", f"--temp-dir={folder}", "--block"]
        options += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
        folder.mkdir(exist_ok=True)
        # This file keeps Ray from asking cloud metadata services what it runs on.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        settings = {
            _MARKER: str(folder),
            "HOME": str(folder),
            "NUMBA_CACHE_DIR": str(folder / "kernels"),
            # Otherwise Ray's processes overwrite their environment, marker included, with their titles.
            "SPT_NOENV": "1",
            "PYTHONUNBUFFERED": "1",
            "RAY_enable_worker_prestart": "0",
            "RAY_health_check_initial_delay_ms": "1000",
            "RAY_health_check_period_ms": "1000",
        }
        log = folder / "start.log"
        with log.open("w") as output:
            self._starters[name] = starter = subprocess.Popen(
                [sys.executable, "-c", _RAY, "start", "--object-store-memory=200000000", *options],
                cwd=folder,
                env=os.environ | self.environment | settings,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        deadline = time.monotonic() + 180
        while "Ray runtime started" not in log.read_text():
            if starter.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Ray did not start:\n{log.read_text()}")
            time.sleep(0.1)

    def processes(self, name):
        marker, found = str(self.folder(name)), psutil.process_iter(["environ", "cmdline"])
        return [each for each in found if (each.info["environ"] or {}).get(_MARKER) == marker]

    def workers(self, name):
        return [
            each for each in self.processes(name) if "WorkerTrainable" in " ".join(each.info["cmdline"] or ())
        ]

    def kill(self, name):
        """As when a machine is pre-empted: everything on it ends at once."""
        while processes := self.processes(name):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            time.sleep(0.05)
        self._starters.pop(name).wait()
